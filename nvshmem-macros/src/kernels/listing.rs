//! Reads the signatures that `nvshmem-build` leaves beside a module. That crate describes the format.

pub(super) struct Kernel<'a> {
    pub symbol: &'a str,
    pub name: &'a str,
    pub method: &'a str,
    pub safe: bool,
    pub collective: bool,
    pub threads: u32,
    pub parameters: Vec<Parameter<'a>>,
    pub types: Vec<Layout<'a>>,
}

pub(super) struct Parameter<'a> {
    pub name: &'a str,
    pub declared: &'a str,
    pub role: &'a str,
    /// Empty where any type will do.
    pub rust: &'a str,
}

/// Of a type that the host defines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Layout<'a> {
    pub name: &'a str,
    pub size: usize,
    /// 0 if it is not known.
    pub align: usize,
}

pub(super) fn read(text: &str) -> Result<Vec<Kernel<'_>>, String> {
    let errors: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("error\t")).collect();
    if !errors.is_empty() {
        return Err(errors.join("\n"));
    }
    let mut kernels = Vec::new();
    for line in text.lines() {
        add(line, &mut kernels).ok_or_else(|| {
            format!("the line {line:?} is not understood. Use the same release of nvshmem and nvshmem-build")
        })?;
    }
    Ok(kernels)
}

fn add<'a>(line: &'a str, kernels: &mut Vec<Kernel<'a>>) -> Option<()> {
    match line.split('\t').collect::<Vec<_>>()[..] {
        ["kernel", symbol, name, method, safe, collective, threads] => kernels.push(Kernel {
            symbol,
            name,
            method,
            safe: safe == "1",
            collective: collective == "1",
            threads: threads.parse().ok()?,
            parameters: Vec::new(),
            types: Vec::new(),
        }),
        ["parameter", name, declared, role, rust] => {
            let kernel = kernels.last_mut()?;
            // A pointer has no length to check.
            kernel.safe &= !["const", "mut"].contains(&role);
            kernel.parameters.push(Parameter { name, declared, role, rust })
        }
        ["type", name, size, align] => {
            let (size, align) = (size.parse().ok()?, align.parse().ok()?);
            kernels.last_mut()?.types.push(Layout { name, size, align })
        }
        _ => return None,
    }
    Some(())
}
