"""CUDA and HIP kernels.

Macros make much real CUDA no C++ to a parser, and one error can cost it the rest of a file. So a file is cut into
definitions by its brackets, and tree-sitter is given one signature or one launch at a time.
"""
