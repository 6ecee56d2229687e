"""Deployment without the network: the real device code and codecs, on local or Dask workers."""
