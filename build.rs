//! Lists the chart's files, so that `mirrorhook install` can carry them in the binary.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const CHART: &str = "charts/mirrorhook";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={CHART}");
    let mut files = Vec::new();
    collect(Path::new(CHART), &mut files)?;
    files.sort();

    let mut list = String::new();
    for file in &files {
        let name = file.strip_prefix(CHART).map_err(io::Error::other)?;
        list += &format!(
            "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),\n"
        );
    }
    let out = PathBuf::from(env::var("OUT_DIR").map_err(io::Error::other)?);
    fs::write(out.join("chart.rs"), format!("&[\n{list}]"))
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}
