//! A set-up as lines to paste, into Python and into a shell.

use std::path::{Path, PathBuf};

use motiondeck_import::{ImportSpec, is_url};
use serde::Serialize;

use super::{Machine, Setup, Use};

/// Each is there if the set-up fits that way.
#[derive(Default, Serialize)]
pub struct Settings {
    /// A cache in each training process; for a drop-in class, its keywords.
    pub python: Option<String>,
    /// A server for all of them.
    pub command: Option<String>,
    /// What each then runs.
    pub attach: Option<String>,
}

enum Value {
    Text(String),
    Paths(Vec<String>),
    Number(f64),
    Set,
}

/// How the user opened the sources, which the settings repeat.
pub struct Opening {
    sources: Vec<String>,
    /// By Python's keyword.
    options: Vec<(&'static str, Value)>,
    machine: Machine,
    sampled_skeleton: Option<u32>,
}

impl Opening {
    pub fn new(spec: &ImportSpec, machine: Machine, sampled_skeleton: Option<u32>) -> Self {
        let options = &spec.options;
        fn word(choice: Option<impl std::fmt::Debug>) -> Option<Value> {
            choice.map(|choice| Value::Text(format!("{choice:?}").to_lowercase()))
        }
        let paths = |paths: &[PathBuf]| paths.iter().map(|path| absolute(path)).collect::<Vec<_>>();
        let path = |path: &Option<PathBuf>| path.as_deref().map(absolute).map(Value::Text);
        let options = [
            ("robot", (!options.robots.is_empty()).then(|| Value::Paths(paths(&options.robots)))),
            ("velocities", word(options.velocities)),
            ("resample", options.resample.map(Value::Number)),
            ("fps", options.fps.map(Value::Number)),
            ("source_quat", word(options.source_quat)),
            ("source_joint_order", word(options.source_joint_order)),
            ("scale", options.scale.map(Value::Number)),
            ("up", word(options.up)),
            ("keys", options.keys.clone().map(Value::Text)),
            ("as_is", options.as_is.then_some(Value::Set)),
            ("match_joints", options.match_joints.then_some(Value::Set)),
            ("root", path(&options.root)),
            ("store", path(&options.store)),
            ("strict", options.strict.then_some(Value::Set)),
        ];
        let options = options.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Self {
            sources: spec.paths().map(absolute).collect(),
            options: options.collect(),
            machine,
            sampled_skeleton,
        }
    }

    pub fn settings(&self, setup: &Setup) -> Settings {
        let layout = setup.layout.name();
        let keywords = |budget| format!("layout=\"{layout}\", budget=\"{}\"", mebibytes(budget));
        let Some(usage) = self.usage(setup.usage) else {
            return Settings { python: setup.budget_bytes.map(keywords), ..Settings::default() };
        };
        let (imports, device) = match self.machine {
            Machine { on_gpu: false, .. } => ("", "\"cpu\""),
            Machine { gpus: 1, .. } => ("", "\"cuda:0\""),
            _ => ("import os\n", "f\"cuda:{os.environ.get('LOCAL_RANK', 0)}\""),
        };
        let script =
            |call| format!("{imports}import motiondeck\ndeck = motiondeck.{call}\n{usage}");
        let open = |budget| {
            let mut lines = vec![python_paths(&self.sources)];
            lines.extend(self.options.iter().map(|(name, value)| value.as_keyword(name)));
            lines.push(format!("device={device}, {}", keywords(budget)));
            script(format!("open(\n    {},\n)", lines.join(",\n    ")))
        };
        let socket = absolute(&std::env::temp_dir().join("motiondeck.sock"));
        let attach = |_| script(format!("connect({}, device={device})", python_text(&socket)));
        Settings {
            python: setup.budget_bytes.map(open),
            command: setup.server_budget_bytes.map(|budget| self.command(layout, budget, &socket)),
            attach: setup.server_budget_bytes.map(attach),
        }
    }

    /// `None` for a drop-in class, which the trainer makes.
    fn usage(&self, usage: Use) -> Option<String> {
        let envs = self.machine.envs;
        Some(match (usage, self.sampled_skeleton) {
            (Use::Pin, _) => "pin = deck.pin()".into(),
            (Use::Sampler, None) => format!("sampler = deck.sampler(num_envs={envs})"),
            (Use::Sampler, Some(id)) => format!(
                "weights = [float(deck.skeleton(clip).id == {id}) for clip in range(len(deck))]\n\
                 sampler = deck.sampler(num_envs={envs}, weights=weights)"
            ),
            (Use::Phc | Use::MimicKit, _) => return None,
        })
    }

    fn command(&self, layout: &str, budget: u64, socket: &str) -> String {
        let gpus = (0..self.machine.gpus).map(|ordinal| format!("cuda:{ordinal}"));
        let devices =
            if self.machine.on_gpu { Vec::from_iter(gpus).join(",") } else { "cpu".into() };
        let mut words = Vec::from_iter(self.sources.iter().map(|source| shell_text(source)));
        words.extend(self.options.iter().map(|(name, value)| value.as_flag(name)));
        let words = words.join(" ");
        let budget = mebibytes(budget);
        let socket = shell_text(socket);
        format!(
            "motiondeck serve {words} --layout {layout} --device {devices} --budget {budget} \
             --socket {socket}"
        )
    }
}

impl Value {
    fn as_keyword(&self, name: &str) -> String {
        match self {
            Self::Text(text) => format!("{name}={}", python_text(text)),
            Self::Paths(paths) => format!("{name}={}", python_paths(paths)),
            Self::Number(number) => format!("{name}={number}"),
            Self::Set => format!("{name}=True"),
        }
    }

    fn as_flag(&self, name: &str) -> String {
        let flag = format!("--{}", name.replace('_', "-"));
        let with = |text: &String| format!("{flag} {}", shell_text(text));
        match self {
            Self::Text(text) => with(text),
            Self::Paths(paths) => Vec::from_iter(paths.iter().map(with)).join(" "),
            Self::Number(number) => with(&number.to_string()),
            Self::Set => flag,
        }
    }
}

/// Every planned budget is a whole number of them.
pub fn mebibytes(budget: u64) -> String {
    format!("{}MiB", budget >> 20)
}

/// A trainer seldom runs in the folder where it was planned.
fn absolute(path: &Path) -> String {
    let absolute = std::path::absolute(path).ok().filter(|_| !is_url(path));
    absolute.as_deref().unwrap_or(path).to_string_lossy().into_owned()
}

/// Python reads a JSON string as the same text.
fn python_text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn python_paths(paths: &[String]) -> String {
    let listed = Vec::from_iter(paths.iter().map(|path| python_text(path))).join(", ");
    if paths.len() == 1 { listed } else { format!("[{listed}]") }
}

fn shell_text(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-:,+@".contains(it)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
