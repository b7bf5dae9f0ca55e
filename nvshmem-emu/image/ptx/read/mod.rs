//! From text to a program.
//!
//! Linking reads only declarations, and finds where each function's body ends. A body is decoded when
//! a kernel that can reach it is first asked about, so loading a large library costs little.

mod declaration;
mod decode;
mod expression;
mod lexer;
mod link;
mod program;
mod text;

pub use declaration::Parameter;
pub use lexer::Error;
pub use link::{Callee, Import, Kernel, Variable};
pub use program::{Needs, Program, Unsupported};
