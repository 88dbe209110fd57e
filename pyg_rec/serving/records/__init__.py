"""Each part of a fitted model as plain data, and back. docs/model-files.md gives the layout.

Files written today must open in every later release: add to these records, and never rename.
A name in a file only ever selects from the fixed tables here.
"""
