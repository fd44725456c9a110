//! The `docfold` command.

/// Documents are allocated on one thread and freed on another, which the system allocator does slowly.
#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    docfold::cli::main()
}
