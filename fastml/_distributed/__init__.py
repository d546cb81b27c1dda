"""The solvers' own steps, run on the partitions of Dask collections. Only this imports Dask."""
