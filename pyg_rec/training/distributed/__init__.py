"""The one loop, on several processes. See docs/distributed.md."""
