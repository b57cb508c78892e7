//! Understudy's settings and its messages to the user.
