//! Forwarding, and the layers that watch calls.
