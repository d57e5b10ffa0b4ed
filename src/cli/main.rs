//! The command line: parse, call the library, print.

// Those macros panic on a closed pipe. `console` has what to use instead.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod adapters;
mod attack;
mod bench;
mod config;
mod console;
mod conventions;
mod data;
mod demo;
mod design;
mod detect;
mod eval;
mod export;
mod flags;
mod global;
mod inspect;
mod interrupt;
mod provenance;

mod model;
mod outputs;
mod predict;
mod reproduce;
mod settings;
mod sweep;
mod threat;
mod train;
mod tune;
mod verify;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

/// Train and attack image classifiers on any GPU, with no CUDA and no Python
#[derive(Parser)]
#[command(name = "gibbon", version)]
#[command(after_help = examples(&["demo", "train --out model.safetensors", "eval model.safetensors"]))]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: global::Global,
}

#[derive(Subcommand)]
enum Command {
    /// Show the side effect of adversarial training, and its cure, on the built-in sample
    #[command(after_help = examples(&["demo --out gibbon-demo"]))]
    Demo(demo::Demo),
    /// Train a model
    #[command(allow_negative_numbers = true)]
    #[command(after_help = examples(&["train --method mixed --out model.safetensors", "train --data photos --resize 32 --arch small --method standard --out own.safetensors --resume"]))]
    Train(train::Train),
    /// Grade a model on clean, noisy and attacked images
    #[command(allow_negative_numbers = true)]
    #[command(after_help = examples(&["eval model.safetensors --report audit.html", "eval model.onnx --data photos --epsilon 8/255 --mean 0.5 --std 0.5 --fail-under 0.4"]))]
    Eval(eval::Eval),
    /// Make and save adversarial or distorted images
    #[command(allow_negative_numbers = true)]
    #[command(after_help = examples(&["attack model.safetensors --attack apgd --limit 100 --out attacked.npz", "attack model.safetensors --attack cw --target next --limit 10 --out pictures"]))]
    Attack(attack::AttackCommand),
    /// Give the likeliest classes of each image
    #[command(after_help = examples(&["predict model.safetensors --data digit.png", "predict model.onnx --data photos --json"]))]
    Predict(predict::Predict),
    /// Tell adversarial inputs from benign ones, by comparing two models
    #[command(subcommand)]
    #[command(after_help = examples(&["detect fit model.safetensors --out guard.safetensors", "detect run guard.safetensors --data attacked.npz"]))]
    Detect(detect::Detect),
    /// Train and grade a grid of models, many at once
    #[command(allow_negative_numbers = true)]
    #[command(after_help = examples(&["sweep --alpha 0:1:0.1 --beta 0,0.1 --seed 0:2 --out grid", "sweep --merge --out grid"]))]
    Sweep(Box<sweep::SweepCommand>),
    /// Run a paper's experiments, beside its published figures
    #[command(subcommand)]
    #[command(after_help = examples(&["reproduce noise --out noise", "reproduce noise --scale full --grids --shard 0/4 --out noise"]))]
    Reproduce(reproduce::Reproduce),
    /// Describe a model, or list what stops it loading. It needs no GPU
    #[command(after_help = examples(&["inspect model.onnx"]))]
    Inspect(inspect::Inspect),
    /// Write a model as ONNX, for other tools
    #[command(after_help = examples(&["export model.safetensors --out model.onnx"]))]
    Export(export::Export),
    /// List the GPUs, best first
    Adapters,
    /// Check every kernel against the CPU reference
    #[command(after_help = examples(&["verify", "verify --shaders shaders-for-review"]))]
    Verify(verify::Verify),
    /// Check, then time, the kernels and whole steps
    #[command(after_help = examples(&["bench --only mixed-50 --profile"]))]
    Bench(bench::Bench),
    /// Find and save the fastest kernel variants for this GPU
    #[command(after_help = examples(&["tune --precision f16"]))]
    Tune(tune::Tune),
    /// Print a script that completes gibbon's commands and flags in your shell
    #[command(after_help = examples(&["completions bash > ~/.local/share/bash-completion/completions/gibbon"]))]
    Completions {
        /// The shell
        shell: Shell,
    },
}

fn examples(commands: &[&str]) -> String {
    commands
        .iter()
        .fold("Examples:".to_owned(), |text, command| format!("{text}\n  gibbon {command}"))
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gibbon", &mut script);
    console::print_text(&String::from_utf8(script)?)
}

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { gibbon::gpu::prepare_environment() };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            console::note(error.to_string().lines().next().unwrap_or_default());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let Err(error) = with_config(cli).and_then(run) else { return ExitCode::SUCCESS };
    console::note(settings::as_flags(&format!("error: {error:#}")));
    let usage = matches!(error.downcast_ref(), Some(gibbon::Error::Setting(_)));
    ExitCode::from(if error.is::<eval::GateMissed>() { 3 } else { 1 + u8::from(usage) })
}

/// Adds the flags of a sweep's `--config` file.
fn with_config(cli: Cli) -> anyhow::Result<Cli> {
    let Command::Sweep(sweep) = &cli.command else { return Ok(cli) };
    sweep.config.clone().map_or(Ok(cli), |path| config::parse_with(&path, "sweep"))
}

fn run(Cli { command, global }: Cli) -> anyhow::Result<()> {
    let outcome = match command {
        Command::Demo(demo) => demo.run(&global),
        Command::Train(train) => train.run(&global),
        Command::Eval(eval) => eval.run(&global),
        Command::Attack(attack) => attack.run(&global),
        Command::Predict(predict) => predict.run(&global),
        Command::Detect(detect) => detect.run(&global),
        Command::Reproduce(reproduce) => reproduce.run(&global),
        Command::Sweep(sweep) => sweep.run(&global),
        Command::Inspect(inspect) => inspect.run(&global),
        Command::Export(export) => export.run(&global),
        Command::Completions { shell } => print_completions(shell),
        Command::Adapters => adapters::run(&global),
        Command::Verify(verify) => verify.run(&global),
        Command::Tune(tune) => tune.run(&global),
        Command::Bench(bench) => bench.run(&global),
    };
    if outcome.as_ref().err().is_none_or(|error| error.is::<eval::GateMissed>()) {
        global.keep_shaders();
    }
    outcome
}
