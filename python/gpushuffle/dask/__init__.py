"""Shuffles and merges of Dask DataFrames, whose rows move between the workers by gpushuffle.

with gpushuffle.dask.Cluster(client, workers=2):
    by_user = gpushuffle.dask.shuffle(visits, on="user")
"""

from ._cluster import Cluster, profile
from ._operations import merge, shuffle

__all__ = ["Cluster", "merge", "profile", "shuffle"]
