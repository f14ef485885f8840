//! Turns a compressed or piped tar into a file that can be read in any order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, bail};
use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};

use super::CHUNK_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// The program that unpacks it.
    Other(&'static str),
}

impl Compression {
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // pzstd starts with a frame that readers skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', ..] => Self::Other("bzip2"),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Other("xz"),
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Other("lz4"),
            _ => Self::None,
        }
    }
}

/// The file itself if it is a plain tar, or else a temporary file that has no name.
pub fn plain_tar(path: &Path) -> anyhow::Result<File> {
    let mut source = BufReader::with_capacity(CHUNK_BYTES, File::open(path)?);
    let compression = Compression::of(source.fill_buf()?);
    let mut tar = match compression {
        Compression::None if source.get_ref().metadata()?.is_file() => source.into_inner(),
        Compression::Other(program) => {
            bail!("only gzip and zstd are read; unpack it first with {program} -d")
        }
        _ => unpack(source, compression).with_context(|| {
            let folder = std::env::temp_dir();
            format!("it cannot be unpacked into {} (TMPDIR)", folder.display())
        })?,
    };
    tar.rewind()?;
    Ok(tar)
}

fn unpack(mut source: BufReader<File>, compression: Compression) -> anyhow::Result<File> {
    let mut tar = BufWriter::with_capacity(CHUNK_BYTES, tempfile::tempfile()?);
    match compression {
        Compression::Gzip => {
            io::copy(&mut flate2::bufread::MultiGzDecoder::new(source), &mut tar)?;
        }
        Compression::Zstd => {
            while !source.fill_buf()?.is_empty() {
                unpack_zstd_frame(&mut source, &mut tar)?;
            }
        }
        Compression::None | Compression::Other(_) => {
            io::copy(&mut source, &mut tar)?;
        }
    }
    Ok(tar.into_inner()?)
}

fn unpack_zstd_frame(source: &mut impl Read, tar: &mut impl Write) -> anyhow::Result<()> {
    let skipped = match StreamingDecoder::new(&mut *source) {
        Ok(mut frame) => {
            io::copy(&mut frame, tar)?;
            0
        }
        Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
            length,
            ..
        })) => length,
        Err(error) => bail!("{error}"),
    };
    io::copy(&mut source.take(skipped.into()), &mut io::sink())?;
    Ok(())
}
