//! Parses `/proc/PID/maps`; see proc_pid_maps(5). Paths in it are bytes, and may hold blanks.

use crate::formats::perf::MappedFile;
use crate::pipeline::{FileOffset, RuntimeAddress};

/// The executable mappings in `text`.
pub(crate) fn parse_maps(text: &[u8]) -> impl Iterator<Item = MappedFile> {
    text.split(|byte| *byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<MappedFile> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _device, inode) = (word()?, word()?, word()?, word()?, word()?);
    if !permissions.contains('x') {
        return None;
    }
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    Some(MappedFile {
        start: RuntimeAddress(hex(start)?),
        length: hex(end)?.checked_sub(hex(start)?)?,
        offset: FileOffset(hex(offset)?),
        inode: inode.parse().ok()?,
        generation: 0,
        build_id: Vec::new(),
        path: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_is_listed_and_paths_stay_whole() {
        let text = b"1000-2000 r--p 00000000 fd:00 7      /a\n\
                     2000-5000 r-xp 00001000 fd:00 7      /my app/\xff (deleted)\n\
                     7000-8000 rwxp 00000000 00:00 0 \n";
        let [file, anonymous] = parse_maps(text).collect::<Vec<_>>().try_into().unwrap();
        assert_eq!((file.start.0, file.length, file.offset.0, file.inode), (0x2000, 0x3000, 0x1000, 7));
        assert_eq!(file.plain_path(), b"/my app/\xff");
        assert!(anonymous.is_anonymous() && !file.is_anonymous());
    }
}
