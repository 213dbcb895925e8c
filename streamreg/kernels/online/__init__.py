"""The loops of online learning.

`loop` is the way in to the learner's kernel, and `layout` describes its arrays. `clock`, `held` and
`drift` stand apart from it, and serve `online.intake`.
"""
