//! The command line: parse, call the library, print.

mod attack;
mod bench;
mod console;
mod demo;
mod detect;
mod eval;
mod export;
mod flags;
mod interrupt;
mod machine;
mod model;
mod predict;
mod reproduce;
mod sweep;
mod threat;
mod train;
mod tune;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

/// Train and attack image classifiers on any GPU, with no CUDA and no Python
#[derive(Parser)]
#[command(name = "gibbon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: flags::Global,
}

#[derive(Subcommand)]
enum Command {
    /// Show the side effect of adversarial training, and its cure, on the built-in sample
    Demo(demo::Demo),
    /// Train a model
    #[command(allow_negative_numbers = true)]
    Train(train::Train),
    /// Grade a model on clean, noisy and attacked images
    #[command(allow_negative_numbers = true)]
    Eval(eval::Eval),
    /// Make and save adversarial or distorted images
    #[command(allow_negative_numbers = true)]
    Attack(attack::AttackCommand),
    /// Give the class, confidence and logits for each image
    Predict(predict::Predict),
    /// Tell adversarial inputs from benign ones, by comparing two models
    #[command(subcommand)]
    Detect(detect::Detect),
    /// Train and grade a grid of models, many at once
    #[command(allow_negative_numbers = true)]
    Sweep(sweep::SweepCommand),
    /// Run a paper's experiments, beside its published figures
    #[command(subcommand)]
    Reproduce(reproduce::Reproduce),
    /// Write a model as ONNX, for other tools
    Export(export::Export),
    /// List the GPUs, best first
    Adapters,
    /// Check every kernel against the CPU reference
    Verify,
    /// Check, then time, the kernels and whole steps
    Bench(bench::Bench),
    /// Find and save the fastest kernel variants for this GPU
    Tune(tune::Tune),
}

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { gibbon::gpu::prepare_environment() };
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            eprintln!("{}", error.to_string().lines().next().unwrap_or_default());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let outcome = match command {
        Command::Demo(demo) => demo.run(&global),
        Command::Train(train) => train.run(&global),
        Command::Eval(eval) => eval.run(&global),
        Command::Attack(attack) => attack.run(&global),
        Command::Predict(predict) => predict.run(&global),
        Command::Detect(detect) => detect.run(&global),
        Command::Reproduce(reproduce) => reproduce.run(&global),
        Command::Sweep(sweep) => sweep.run(&global),
        Command::Export(export) => export.run(&global),
        Command::Adapters => machine::adapters(&global),
        Command::Verify => machine::verify(&global),
        Command::Tune(tune) => tune.run(&global),
        Command::Bench(bench) => bench.run(&global),
    };
    let Err(error) = outcome else {
        global.keep_shaders();
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    let usage = matches!(error.downcast_ref(), Some(gibbon::Error::Setting(_)));
    ExitCode::from(if error.is::<eval::GateMissed>() { 3 } else { 1 + u8::from(usage) })
}
