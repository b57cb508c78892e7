//! What the CUDA driver API means, for any back end.
