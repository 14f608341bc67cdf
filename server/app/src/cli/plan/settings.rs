//! A set-up as lines to paste, into Python and into a shell.

use std::path::Path;

use itertools::Itertools;
use motiondeck_deck::plan::{Machine, Setup, Use};
use motiondeck_import::{ImportSpec, is_url};
use serde::Serialize;
use serde_json::{Value, json};

/// A set-up, and the ways to run it. Each is `None` if the set-up does not fit that way.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub setup: Setup,
    /// A script with a cache in each training process, or a drop-in class's keywords.
    pub python: Option<String>,
    /// The command for a server that all processes share.
    pub command: Option<String>,
    /// The script that attaches to that server.
    pub attach: Option<String>,
}

/// What all set-ups' settings have in common: the user's sources, options and machine.
pub struct Template {
    sources: Value,
    /// The options that are set, by Python's keyword.
    options: Vec<(String, Value)>,
    machine: Machine,
    sampled_skeleton: Option<u32>,
}

impl Template {
    pub fn new(spec: &ImportSpec, machine: Machine, sampled_skeleton: Option<u32>) -> Self {
        let given = &spec.options;
        let robots = given.robots.iter().map(|path| absolute(path)).collect();
        let mut options = vec![("robot".into(), robots)];
        options.extend(given.to_keys().into_iter().filter(|(key, _)| key != "layout"));
        options.push(("root".into(), given.root.as_deref().map(absolute).into()));
        options.push(("store".into(), given.store.as_deref().map(absolute).into()));
        options.push(("strict".into(), given.strict.into()));
        options.retain(|(_, value)| ![json!(null), json!(false), json!([])].contains(value));
        Self { sources: spec.paths().map(absolute).collect(), options, machine, sampled_skeleton }
    }

    pub fn row(&self, setup: Setup) -> Row {
        let layout = setup.layout.name();
        let keywords = |budget| format!("layout=\"{layout}\", budget=\"{}\"", mebibytes(budget));
        let Some(usage) = self.usage(setup.usage) else {
            let python = setup.budget_bytes.map(keywords);
            return Row { setup, python, command: None, attach: None };
        };
        let (imports, device) = match self.machine {
            Machine { on_gpu: false, .. } => ("", "\"cpu\""),
            Machine { gpus: 1, .. } => ("", "\"cuda:0\""),
            _ => ("import os\n", "f\"cuda:{os.environ.get('LOCAL_RANK', 0)}\""),
        };
        let script =
            |call| format!("{imports}import motiondeck\ndeck = motiondeck.{call}\n{usage}");
        let sources = python(&self.sources);
        let option = |(key, value): &(String, Value)| format!("    {key}={},\n", python(value));
        let options: String = self.options.iter().map(option).collect();
        let open = |budget| {
            let cache = format!("device={device}, {}", keywords(budget));
            script(format!("open(\n    {sources},\n{options}    {cache},\n)"))
        };
        let socket = absolute(&std::env::temp_dir().join("motiondeck.sock"));
        let attach = |_| script(format!("connect({}, device={device})", json!(socket)));
        Row {
            setup,
            python: setup.budget_bytes.map(open),
            command: setup.server_budget_bytes.map(|budget| self.command(layout, budget, &socket)),
            attach: setup.server_budget_bytes.map(attach),
        }
    }

    /// The script's last lines. `None` for a drop-in class, which the trainer makes itself.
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
        let mut gpus = (0..self.machine.gpus).map(|ordinal| format!("cuda:{ordinal}"));
        let devices = if self.machine.on_gpu { gpus.join(",") } else { "cpu".into() };
        let mut words = shell_words(&self.sources);
        for (key, value) in &self.options {
            let flag = format!("--{}", key.replace('_', "-"));
            match value {
                Value::Bool(_) => words.push(flag),
                _ => words.extend(shell_words(value).iter().map(|word| format!("{flag} {word}"))),
            }
        }
        let words = words.join(" ");
        let budget = mebibytes(budget);
        let socket = shell_quote(socket);
        format!(
            "motiondeck serve {words} --layout {layout} --device {devices} --budget {budget} \
             --socket {socket}"
        )
    }
}

/// Writes a budget, which the planner always makes a whole number of MiB.
pub fn mebibytes(budget: u64) -> String {
    format!("{}MiB", budget >> 20)
}

/// Makes a path absolute, since a trainer seldom runs in the folder where it was planned.
fn absolute(path: &Path) -> String {
    let absolute = std::path::absolute(path).ok().filter(|_| !is_url(path));
    absolute.as_deref().unwrap_or(path).to_string_lossy().into_owned()
}

/// A value as a Python literal. A list of one is written as that one.
fn python(value: &Value) -> String {
    match value {
        Value::Array(items) if items.len() == 1 => python(&items[0]),
        Value::Array(items) => format!("[{}]", items.iter().map(python).join(", ")),
        Value::Bool(_) => "True".into(),
        // Python reads a JSON string as the same text.
        _ => value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string()),
    }
}

fn shell_words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(shell_words).collect(),
        Value::String(text) => vec![shell_quote(text)],
        _ => vec![python(value)],
    }
}

fn shell_quote(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-:,+@".contains(it)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
