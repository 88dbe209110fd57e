"""The one interface between models and what uses them, and ranking on top of it."""
