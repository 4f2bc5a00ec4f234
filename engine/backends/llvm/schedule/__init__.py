"""Decides where and in what order a program's statements run, and which values need memory."""
