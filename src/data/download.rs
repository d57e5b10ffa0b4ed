//! Fetching a data set once, from the first mirror that has the right bytes.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use super::limits::Unpacked;
use super::{Split, cifar, idx};
use crate::container::Parsed;
use crate::error::one_line;
use crate::{Error, Observer, Progress, Result, file};

/// No file is larger than this, packed or unpacked.
const LARGEST_FILE: u64 = 256 << 20;

/// A data set in IDX files on the web.
#[derive(Clone, Debug)]
pub struct Remote {
    /// The folders that hold the four gzipped files, in the order they are tried.
    pub mirrors: Vec<String>,
    /// SHA-256 of the unpacked training images and labels. Mirrors pack them differently.
    pub train: [String; 2],
    /// SHA-256 of the unpacked test images and labels.
    pub test: [String; 2],
}

impl Remote {
    /// MNIST. `GIBBON_MNIST_MIRRORS`, a list with commas, replaces the public mirrors.
    pub fn mnist() -> Self {
        let public = "https://ossci-datasets.s3.amazonaws.com/mnist,\
                      https://storage.googleapis.com/cvdf-datasets/mnist";
        Self {
            mirrors: mirrors("GIBBON_MNIST_MIRRORS", public),
            train: [
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db".into(),
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5".into(),
            ],
            test: [
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7".into(),
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2".into(),
            ],
        }
    }

    /// Fashion-MNIST. `GIBBON_FASHION_MNIST_MIRRORS` replaces the public mirrors.
    pub fn fashion_mnist() -> Self {
        let public = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion,\
                      https://storage.googleapis.com/tensorflow/tf-keras-datasets,\
                      http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
        Self {
            mirrors: mirrors("GIBBON_FASHION_MNIST_MIRRORS", public),
            train: [
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888".into(),
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9".into(),
            ],
            test: [
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b".into(),
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34".into(),
            ],
        }
    }

    /// Puts a split's two files in `folder`, unless they are there.
    pub fn fetch(&self, split: Split, folder: &Path, observer: Observer) -> Result<()> {
        let names = idx::file_names(split);
        let checksums = if split == Split::Train { &self.train } else { &self.test };
        for (name, checksum) in names.iter().zip(checksums) {
            if idx::find(folder, name).is_some() {
                continue;
            }
            let path = folder.join(format!("{name}.gz"));
            file::create_folder(folder).and_then(|()| file::check_writable(&path))?;
            let packed = format!("{name}.gz");
            let is_right = |bytes: &[u8]| Ok(sha256(&unpacked(bytes)?) == *checksum);
            let bytes = first_good_copy(&self.mirrors, &packed, is_right, observer).map_err(
                |failures| {
                    Error::Download(format!(
                        "no mirror delivered {name}.gz ({failures}). Put {}.gz and {}.gz in {}, \
                     or give their folder as the data",
                        names[0],
                        names[1],
                        folder.display()
                    ))
                },
            )?;
            file::write(&path, &bytes)?;
        }
        Ok(())
    }
}

/// CIFAR-10's binary files, in one archive on the web.
#[derive(Clone, Debug)]
pub struct Cifar {
    /// The folders that hold the archive, in the order they are tried.
    pub mirrors: Vec<String>,
    /// The archive's SHA-256.
    pub checksum: String,
}

impl Cifar {
    const ARCHIVE: &str = "cifar-10-binary.tar.gz";

    /// Its author's archive. `GIBBON_CIFAR_10_MIRRORS`, a list with commas, replaces that site.
    pub fn public() -> Self {
        Self {
            mirrors: mirrors("GIBBON_CIFAR_10_MIRRORS", "https://www.cs.toronto.edu/~kriz"),
            checksum: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd".into(),
        }
    }

    /// Puts the batches and the names of the classes in `folder`, unless all are there. Returns the
    /// folder that holds them.
    pub fn fetch(&self, folder: &Path, observer: Observer) -> Result<PathBuf> {
        let is_whole = |folder: &PathBuf| cifar::all_files(folder).iter().all(|it| it.is_file());
        if let Some(folder) = cifar::locate(folder).filter(is_whole) {
            return Ok(folder);
        }
        let wanted = cifar::all_files(folder);
        file::create_folder(folder).and_then(|()| file::check_writable(&wanted[0]))?;
        let is_right = |bytes: &[u8]| Ok(sha256(bytes) == self.checksum);
        let failed = |cause| {
            Error::Download(format!(
                "no mirror delivered {} ({cause}). Unpack it in {}, or give its folder as the data",
                Self::ARCHIVE,
                folder.display()
            ))
        };
        let bytes =
            first_good_copy(&self.mirrors, Self::ARCHIVE, is_right, observer).map_err(failed)?;
        // Only the known names are written, whatever paths the archive holds.
        let unpack = || -> Parsed<()> {
            for entry in tar::Archive::new(Unpacked::new(&bytes[..])?).entries()? {
                let mut entry = entry?;
                let name = entry.path()?.file_name().map(ToOwned::to_owned);
                if let Some(path) = wanted.iter().find(|it| it.file_name() == name.as_deref()) {
                    let mut content = Vec::new();
                    entry.read_to_end(&mut content)?;
                    file::write(path, &content)?;
                }
            }
            Ok(())
        };
        unpack().map_err(|cause| Error::file(folder, cause))?;
        Ok(folder.to_owned())
    }
}

/// The file `name` from the first mirror whose copy `is_right`, or else what went wrong with each.
fn first_good_copy(
    mirrors: &[String],
    name: &str,
    is_right: impl Fn(&[u8]) -> Parsed<bool>,
    observer: Observer,
) -> Result<Vec<u8>, String> {
    let mut failures = Vec::new();
    for mirror in mirrors {
        let url = format!("{}/{name}", mirror.trim_end_matches('/'));
        observer(Progress::Downloading { url: &url });
        match get(&url).and_then(|bytes| Ok((is_right(&bytes)?, bytes))) {
            Ok((true, bytes)) => return Ok(bytes),
            Ok((false, _)) => failures.push(format!("{mirror}: the checksum is wrong")),
            Err(cause) => failures.push(format!("{mirror}: {}", one_line(cause))),
        }
    }
    Err(failures.join("; "))
}

fn mirrors(variable: &str, public: &str) -> Vec<String> {
    let list = std::env::var(variable).unwrap_or_else(|_| public.into());
    list.split(',').map(|mirror| mirror.trim().to_owned()).collect()
}

fn get(url: &str) -> Parsed<Vec<u8>> {
    // Behind a company's proxy, only the system knows the certificate that signs everything.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_resolve(Some(Duration::from_secs(15)))
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_recv_response(Some(Duration::from_secs(30)))
        .timeout_recv_body(Some(Duration::from_secs(1800)))
        .build()
        .new_agent();
    Ok(agent.get(url).call()?.body_mut().with_config().limit(LARGEST_FILE).read_to_vec()?)
}

fn unpacked(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut content = Vec::new();
    Unpacked::new(bytes)?.take(LARGEST_FILE).read_to_end(&mut content)?;
    Ok(content)
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
