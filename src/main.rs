fn main() -> std::process::ExitCode {
    mirrorhook::run()
}
