//! The unpublished package that holds the examples, the tests and the benchmark.

/// Runs the Rust in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!($path)]
            struct $name;
        )*};
    }

    pages! {
        Readme: "../README.md",
        Guide: "../docs/guide.md",
        Patterns: "../docs/patterns.md",
        Kernels: "../docs/kernels.md",
        Python: "../docs/python.md",
        Porting: "../docs/porting.md",
        Launching: "../docs/launching.md",
        Testing: "../docs/testing.md",
    }
}
