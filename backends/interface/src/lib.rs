//! What a device must provide to Understudy's driver.
