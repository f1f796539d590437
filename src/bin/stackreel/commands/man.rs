//! `stackreel man`: the man page, made from the definitions of the arguments.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;

use crate::stdio::StandardOutput;

/// One page, with a section for each subcommand.
pub fn run(cli: Command) -> Result<ExitCode> {
    let mut command = cli.disable_help_subcommand(true);
    command.build();
    let whole = Man::new(command.clone());
    let mut page = rendered(|text| {
        whole.render_title(text)?;
        whole.render_name_section(text)?;
        whole.render_synopsis_section(text)?;
        whole.render_description_section(text)?;
        whole.render_options_section(text)
    })?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let part = Man::new(subcommand.clone());
        let text = rendered(|text| {
            part.render_description_section(text)?;
            part.render_synopsis_section(text)?;
            part.render_options_section(text)
        })?;
        page += &format!(".SH \"STACKREEL {}\"\n", subcommand.get_name().to_uppercase());
        page += &text.replace(".SH DESCRIPTION\n", "").replace("\n.SH ", "\n.SS ");
    }
    // The examples are laid out in columns.
    page += &rendered(|text| whole.render_extra_section(text))?.replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    StandardOutput.write_all(page.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn rendered(render: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<String> {
    let mut text = Vec::new();
    render(&mut text)?;
    Ok(String::from_utf8(text)?)
}
