//! Starting, joining and ending jobs, in good order and in bad.

mod attribute;
mod diagnosis;
mod faults;
mod harness;
mod jobs;
mod launchers;
mod limits;
mod programs;
mod services;
mod srun;
mod starting;
