"""The folder as a whole: which workers exist, which are alive, and the files that are derived from them."""
