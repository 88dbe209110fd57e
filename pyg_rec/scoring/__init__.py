"""The scorer interface that every model implements, and ranking and list rules on top of it."""
