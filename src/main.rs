fn main() -> std::process::ExitCode {
    evokore::cli::main()
}
