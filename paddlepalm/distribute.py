"""How many devices share a batch. Scripts train on one, however many the machine has."""

from palm.runtime import on_cpu

gpu_dev_count = 0 if on_cpu() else 1
cpu_dev_count = 1
