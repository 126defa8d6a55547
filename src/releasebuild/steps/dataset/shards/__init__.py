"""What `webdataset-stats` and `tar-index` are made of."""
