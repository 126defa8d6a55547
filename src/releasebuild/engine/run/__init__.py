"""Scheduling the steps, and running one."""
