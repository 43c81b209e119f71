"""Pretrained networks: fetching their weights, and running them."""
