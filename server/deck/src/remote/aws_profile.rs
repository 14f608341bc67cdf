//! A profile in `~/.aws`, and the keys that it holds or that its `credential_process` prints.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use object_store::aws::AwsCredential;
use serde::Deserialize;

use super::network::Fault;

/// Long enough for a helper that asks for a password.
const PROCESS_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a profile is. It has no contents, since those may change during a run.
#[derive(Clone)]
pub struct Profile {
    pub name: String,
    credentials_file: PathBuf,
    config_file: PathBuf,
}

pub type Section = HashMap<String, String>;

impl Profile {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let home = std::env::home_dir().unwrap_or_default();
        let file = |given, name: &str| {
            let path = variable(given).map_or_else(|| home.join(".aws").join(name), PathBuf::from);
            let path = path.strip_prefix("~").map_or(path.clone(), |rest| home.join(rest));
            std::path::absolute(&path).unwrap_or(path)
        };
        Self {
            name: variable("AWS_PROFILE").map_or("default".into(), |it| it.display().to_string()),
            credentials_file: file("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            config_file: file("AWS_CONFIG_FILE", "config"),
        }
    }

    /// The profile's settings, and its keys. Those are looked for in the AWS CLI's order: the
    /// credentials file, the process, then the config file.
    pub fn read(&self) -> Result<(Section, Option<AwsCredential>), Fault> {
        let read = |path: &PathBuf| match std::fs::read(path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(_) if !path.exists() => Ok(String::new()),
            Err(why) => Err(self.unusable(&format!("cannot read {}: {why}", path.display()))),
        };
        let is_ours_in_config = |title: &str| match title.strip_prefix("profile ") {
            Some(name) => name.trim().trim_matches(['"', '\'']) == self.name,
            None => title == "default" && self.name == "default",
        };
        let credentials = section(&read(&self.credentials_file)?, |title| title == self.name);
        let config = section(&read(&self.config_file)?, is_ours_in_config);
        let mut settings = config.clone();
        settings.extend(credentials.clone());

        let failed = |why| {
            self.unusable(&format!("its credential_process {why}; run it in a shell to see why"))
        };
        let keys = match (self.keys_in(&credentials)?, settings.get("credential_process")) {
            (Some(keys), _) => Some(keys),
            (None, Some(command)) => Some(run(command).map_err(failed)?),
            (None, None) => self.keys_in(&config)?,
        };
        // object_store panics on what does not fit in a header.
        if let Some(AwsCredential { key_id, token, .. }) = &keys
            && !(is_word(key_id) && token.as_deref().is_none_or(is_word))
        {
            return Err(self.unusable("its key id or token has a stray character; copy it again"));
        }
        Ok((settings, keys))
    }

    fn keys_in(&self, section: &Section) -> Result<Option<AwsCredential>, Fault> {
        let get = |name: &str| section.get(name).cloned();
        match (get("aws_access_key_id"), get("aws_secret_access_key")) {
            (Some(key_id), Some(secret_key)) => {
                let token = get("aws_session_token").or_else(|| get("aws_security_token"));
                Ok(Some(AwsCredential { key_id, secret_key, token }))
            }
            (None, None) => Ok(None),
            _ => Err(self.unusable("give it both aws_access_key_id and aws_secret_access_key")),
        }
    }

    pub fn unusable(&self, why: &str) -> Fault {
        Fault::Refused(format!("the AWS profile `{}` is unusable: {why}", self.name))
    }
}

/// Whether text can go in an HTTP header as one word.
pub fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The settings under the wanted titles of an INI file. Those that are indented below another, as
/// under `s3 =`, belong to that one and are left out.
fn section(text: &str, is_wanted: impl Fn(&str) -> bool) -> Section {
    let mut settings = Section::new();
    let mut is_inside = false;
    let mut last_indent = usize::MAX;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.starts_with(['#', ';']) || indent > last_indent {
            continue;
        }
        if let Some((title, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = is_wanted(title.trim());
            last_indent = usize::MAX;
        } else if let Some((name, value)) = content.split_once(['=', ':']) {
            last_indent = indent;
            if is_inside && !value.is_empty() {
                settings.insert(name.trim().to_ascii_lowercase(), value.trim().into());
            }
        }
    }
    settings
}

/// Runs a `credential_process`. Its stderr stays the user's, for prompts and errors, and an error
/// here quotes neither the command nor its output, which may hold secrets.
fn run(command: &str) -> Result<AwsCredential, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Output {
        version: u32,
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
    }

    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = shell.spawn().map_err(|why| format!("cannot start ({why})"))?;
    let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || drop(sender.send(serde_json::from_reader::<_, Output>(stdout))));
    let output = printed.recv_timeout(PROCESS_TIMEOUT);
    if output.is_err() {
        let _ = child.kill();
    }
    match (output, child.wait()) {
        (Err(_), _) => Err(format!("has not finished in {PROCESS_TIMEOUT:?}")),
        (_, Ok(status)) if !status.success() => Err(format!("failed ({status})")),
        (Ok(Ok(output)), _) if output.version == 1 => Ok(AwsCredential {
            key_id: output.access_key_id,
            secret_key: output.secret_access_key,
            token: output.session_token.filter(|token| !token.is_empty()),
        }),
        _ => Err("printed no JSON with Version 1, AccessKeyId and SecretAccessKey".into()),
    }
}
