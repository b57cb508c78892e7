//! Makes NaNs canonical where their bits become visible.
