"""``MessagePassing`` layers for bipartite graphs."""
