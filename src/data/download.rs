//! Fetching a data set once, from the first mirror that has the right bytes.

use std::error::Error as StdError;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use super::limits::Unpacked;
use super::{Split, idx};
use crate::error::one_line;
use crate::{Error, Observer, Progress, Result, file};

/// No file is larger than this, packed or unpacked.
const LARGEST_FILE: u64 = 64 << 20;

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
            let bytes = self.first_good_copy(name, checksum, observer).map_err(|failures| {
                Error::Download(format!(
                    "no mirror delivered {name}.gz ({failures}). Put {}.gz and {}.gz in {}, \
                     or give their folder as the data",
                    names[0],
                    names[1],
                    folder.display()
                ))
            })?;
            file::write(&path, &bytes)?;
        }
        Ok(())
    }

    fn first_good_copy(
        &self,
        name: &str,
        checksum: &str,
        observer: Observer,
    ) -> Result<Vec<u8>, String> {
        let mut failures = Vec::new();
        for mirror in &self.mirrors {
            let url = format!("{}/{name}.gz", mirror.trim_end_matches('/'));
            observer(Progress::Downloading { url: &url });
            match get(&url, checksum) {
                Ok(bytes) => return Ok(bytes),
                Err(cause) => failures.push(format!("{mirror}: {}", one_line(cause))),
            }
        }
        Err(failures.join("; "))
    }
}

fn mirrors(variable: &str, public: &str) -> Vec<String> {
    let list = std::env::var(variable).unwrap_or_else(|_| public.into());
    list.split(',').map(|mirror| mirror.trim().to_owned()).collect()
}

fn get(url: &str, checksum: &str) -> Result<Vec<u8>, Box<dyn StdError>> {
    // Behind a company's proxy, only the system knows the certificate that signs everything.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_resolve(Some(Duration::from_secs(15)))
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_recv_response(Some(Duration::from_secs(30)))
        .timeout_recv_body(Some(Duration::from_secs(600)))
        .build()
        .new_agent();
    let bytes =
        agent.get(url).call()?.body_mut().with_config().limit(LARGEST_FILE).read_to_vec()?;
    let mut content = Vec::new();
    Unpacked::new(&bytes[..])?.take(LARGEST_FILE).read_to_end(&mut content)?;
    if hex::encode(Sha256::digest(&content)) != checksum {
        return Err("the checksum is wrong".into());
    }
    Ok(bytes)
}
