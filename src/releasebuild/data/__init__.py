"""Reading, measuring and packing datasets: tables, tar shards and their splits."""
