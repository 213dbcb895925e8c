"""The online learner's kernel. `loop` is the way in, and `layout` describes its arrays."""
