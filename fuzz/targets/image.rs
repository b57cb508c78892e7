#![no_main]

understudy_fuzz::for_libfuzzer!(understudy_fuzz::image::TARGET);
