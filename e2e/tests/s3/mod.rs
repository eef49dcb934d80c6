//! The S3 source and sink, under `penstock run`.

mod access;
mod backup;
mod commit;
mod contract;
mod drift;
mod groups;
mod reading;
mod recovery;
mod restore;
mod stores;
mod watch;
mod writing;
