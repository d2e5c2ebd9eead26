"""Data directories that releases have written, which every later release must open whole.

`cargo xtask keep` stores through `objects`, `buckets`, `images`, `files` and `exports`, which may
change freely. Old manifests name the functions of `questions`, so those must keep their meaning.
"""
