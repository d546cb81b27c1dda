"""How loops are compiled: the options, the disk cache, forks, and intrinsics."""
