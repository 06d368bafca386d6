//! What Linux tells about this machine and this process.

use std::fs;
use std::path::Path;

/// The machine's memory or, if that is less, what this process's control groups allow
pub(crate) fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    let installed_bytes = info.totalram * u64::from(info.mem_unit);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup"))
        .map_or(installed_bytes, |limit| limit.min(installed_bytes))
}

/// The lowest limit on the way from the process's own group up to the root, in either version
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = match controllers {
            // Past `memory.high` the kernel kills nothing, but all but stops the process.
            "" => (root.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let folders = groups.map(move |group| mount.join(group));
        Some(folders.flat_map(move |folder| files.iter().map(move |file| folder.join(file))))
    });
    files.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// The process's resident memory, less the mapped files that the kernel can take back
pub(crate) fn resident_bytes() -> Option<u64> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = statm.split(' ').skip(1).map(str::parse::<u64>);
    let (resident, shared) = (pages.next()?.ok()?, pages.next()?.ok()?);
    Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        cgroup_limit(groups, root.path())
    }

    #[test]
    fn the_memory_limit_heeds_the_strictest_cgroup() {
        let files =
            [("a/memory.max", "1000\n"), ("a/b/memory.max", "max\n"), ("c/memory.max", "5\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(1000));
        assert_eq!(limit("0::/\n", &files), None);
    }

    #[test]
    fn the_memory_limit_heeds_memory_high() {
        let files = [("a/memory.max", "1000\n"), ("a/b/memory.high", "800\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(800));
    }

    #[test]
    fn a_container_sees_its_version_one_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "2000\n")];
        assert_eq!(limit("5:cpu:/x\n4:memory:/docker/3f2a\n", &files), Some(2000));
    }
}
