"""Named ways from a graph to a ``Scorer``, as frozen dataclasses."""
