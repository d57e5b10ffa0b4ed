//! Every shader variant through naga's back ends. `scripts/check-shaders` gives them to other compilers.

use std::sync::LazyLock;

use gibbon::bench::shader_variants;
use gibbon::gpu::ShaderSource;
use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::support::Outcome;

static VARIANTS: LazyLock<Vec<ShaderSource>> =
    LazyLock::new(|| shader_variants(&mut |_| {}).unwrap());

/// The matrix schedule is for Vulkan alone.
fn for_every_back_end() -> impl Iterator<Item = &'static str> {
    VARIANTS.iter().filter(|it| !it.name().contains("-matrix-")).map(|it| &*it.wgsl)
}

fn validated(
    wgsl: &str,
    capabilities: Capabilities,
) -> Outcome<(naga::Module, naga::valid::ModuleInfo)> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module)?;
    Ok((module, info))
}

/// As wgpu translates it, with the constants that stand in for `num_workgroups`.
fn to_hlsl(wgsl: &str) -> Outcome<String> {
    use hlsl::ShaderModel::{V5_1, V6_0};
    let (module, info) = validated(wgsl, hlsl::supported_capabilities())?;
    let special_constants_binding = Some(hlsl::BindTarget { space: 9, ..Default::default() });
    let options = hlsl::Options {
        shader_model: if wgsl.contains("subgroupShuffle") { V6_0 } else { V5_1 },
        force_loop_bounding: false,
        restrict_indexing: false,
        zero_initialize_workgroup_memory: false,
        special_constants_binding,
        ..Default::default()
    };
    let mut text = String::new();
    let reflection =
        hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None)?;
    assert!(matches!(reflection.entry_point_names[..], [Ok(_)]));
    Ok(text)
}

/// naga declares `num_workgroups` as a second group ID, and mends that only in the entry point's body.
fn has_a_false_group_id(hlsl: &str) -> bool {
    hlsl.matches(": SV_GroupID").count() > 1
}

#[test]
fn there_is_a_variant_of_every_template() -> Outcome {
    for folder in ["ops", "searches", "views", "schedules"] {
        for entry in crate::support::in_repository("shaders").join(folder).read_dir()? {
            let stem = entry?.path().file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let is_only_included = ["each", "together", "staged"].contains(&&*stem);
            assert!(
                is_only_included
                    || VARIANTS.iter().any(|it| it.name().split('-').any(|part| part == stem)),
                "{stem}"
            );
        }
    }
    Ok(())
}

#[test]
fn each_translates_to_metal() -> Outcome {
    for wgsl in for_every_back_end() {
        let (module, info) = validated(wgsl, msl::supported_capabilities())?;
        let options = msl::Options { lang_version: (2, 4), ..Default::default() };
        let (_, translation) = msl::write_string(&module, &info, &options, &Default::default())?;
        assert!(matches!(translation.entry_point_names[..], [Ok(_)]));
    }
    Ok(())
}

#[test]
fn each_translates_to_hlsl_that_knows_the_width_of_its_grid() -> Outcome {
    let faulty = "@group(0) @binding(0) var<storage, read_write> out: u32;
        struct Place { @builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u }
        fn number(place: Place) -> u32 { return place.id.y * place.grid.x + place.id.x; }
        @compute @workgroup_size(1) fn main(place: Place) { out = number(place); }";
    assert!(has_a_false_group_id(&to_hlsl(faulty)?));
    for wgsl in for_every_back_end() {
        assert!(!has_a_false_group_id(&to_hlsl(wgsl)?), "{wgsl}");
    }
    Ok(())
}

/// naga writes a helper for each type, and takes an alias for another type than the one it names.
#[test]
fn no_hlsl_function_is_defined_twice() -> Outcome {
    for wgsl in for_every_back_end() {
        let hlsl = to_hlsl(wgsl)?;
        let mut seen = std::collections::HashSet::new();
        let mut helpers =
            hlsl.lines().filter(|line| !line.starts_with(' ') && line.ends_with(") {"));
        assert_eq!(helpers.find(|&helper| !seen.insert(helper)), None);
    }
    Ok(())
}

#[test]
#[ignore = "scripts/check-hlsl runs it, and gives the files to Microsoft's compilers"]
fn write_hlsl() -> Outcome {
    let folder = std::path::PathBuf::from(std::env::var("GIBBON_SHADERS")?);
    for path in folder.read_dir()?.map(|entry| entry.map(|it| it.path())) {
        let path = path?;
        if path.extension().is_some_and(|it| it == "wgsl")
            && !path.to_string_lossy().contains("-matrix-")
        {
            std::fs::write(
                path.with_extension("hlsl"),
                to_hlsl(&std::fs::read_to_string(&path)?)?,
            )?;
        }
    }
    Ok(())
}

#[cfg(feature = "cli")]
#[test]
fn verify_writes_them_with_no_adapter_and_never_among_a_users_own() -> Outcome {
    let shell = crate::cli::Shell::with_model()?;
    std::fs::create_dir(shell.path("all"))?;
    std::fs::write(shell.path("all/old.wgsl"), &VARIANTS[0].wgsl)?;
    shell.command("verify --shaders all").env("WGPU_BACKEND", "none").assert().success();
    assert_eq!(shell.path("all").read_dir()?.count(), 2 * VARIANTS.len());
    for shader in VARIANTS.iter() {
        let path = shell.path("all").join(shader.name());
        assert!(std::fs::read_to_string(path.with_extension("wgsl"))? == shader.wgsl);
        assert!(
            std::fs::read(path.with_extension("spv"))?.starts_with(&0x0723_0203u32.to_ne_bytes())
        );
    }
    std::fs::write(shell.path("all/mine.wgsl"), "fn mine() {}")?;
    shell.assert_fails("verify --shaders all", 1, "this holds mine.wgsl");
    Ok(())
}
