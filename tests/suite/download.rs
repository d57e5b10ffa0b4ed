//! The downloader, against a server of the test's own on the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use gibbon::data::download::{Cifar, Remote};
use gibbon::data::{Dataset, Split};
use sha2::{Digest, Sha256};

use crate::cli::Shell;
use crate::support::{Outcome, assert_refused, in_repository};

const FILES: [&str; 2] = ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"];

const ARCHIVE: &str = "cifar-10-binary.tar.gz";

/// An archive that is laid out like CIFAR-10's, with one image in each batch.
fn cifar_archive() -> std::io::Result<Vec<u8>> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    let batches = (1..=5).map(|it| (format!("data_batch_{it}.bin"), vec![it; 3073]));
    let names = ('a'..='j').map(|it| format!("{it}\n")).collect::<String>().into_bytes();
    let others =
        [("test_batch.bin", vec![9; 3073]), ("batches.meta.txt", names), ("readme.html", vec![])];
    for (name, content) in batches.chain(others.map(|(name, it)| (name.into(), it))) {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("cifar-10-batches-bin/{name}"), &content[..])?;
    }
    archive.into_inner()?.finish()
}

fn sample_file(name: &str) -> Vec<u8> {
    if name == ARCHIVE {
        return cifar_archive().unwrap();
    }
    std::fs::read(in_repository("data/sample").join(name)).unwrap()
}

/// Serves the sample under `/good`, half of it under `/cut`, another file under `/wrong`, and
/// nothing elsewhere. Returns its address, and the paths that it is asked for.
fn serve() -> Outcome<(String, Receiver<String>)> {
    serve_through("http", |stream| stream)
}

fn serve_through<S: Read + Write>(
    scheme: &str,
    wrap: impl Fn(TcpStream) -> S + Send + 'static,
) -> Outcome<(String, Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (log, requests) = channel();
    let address = format!("{scheme}://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(wrap) {
            let Some(path) = requested(&mut stream) else { continue };
            let (status, body) = match path[1..].split_once('/') {
                Some(("good" | "cut", name)) => ("200 OK", sample_file(name)),
                Some(("wrong", _)) => ("200 OK", sample_file("train-labels-idx1-ubyte.gz")),
                _ => ("404 Not Found", Vec::new()),
            };
            let sent = if path.starts_with("/cut") { body.len() / 2 } else { body.len() };
            _ = log.send(path);
            _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            _ = stream.write_all(&body[..sent]);
        }
    });
    Ok((address, requests))
}

/// Reads a request's head, and returns what it asks for.
fn requested(stream: impl Read) -> Option<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    head.first()?.split(' ').nth(1).map(str::to_owned)
}

fn remote(address: &str, folders: &[&str]) -> Remote {
    let checksums = FILES.map(|name| {
        let mut content = Vec::new();
        flate2::read::GzDecoder::new(&sample_file(name)[..]).read_to_end(&mut content).unwrap();
        hex::encode(Sha256::digest(content))
    });
    let mirrors = folders.iter().map(|folder| format!("{address}/{folder}/")).collect();
    Remote { mirrors, train: checksums.clone(), test: checksums }
}

#[test]
fn bad_mirrors_are_passed_over_and_files_come_once() -> Outcome {
    let (address, requests) = serve()?;
    let cache = tempfile::tempdir()?;
    let remote = remote(&address, &["gone", "cut", "wrong", "good"]);
    for expected_requests in [8, 0] {
        remote.fetch(Split::Test, cache.path(), &mut |_| {})?;
        assert_eq!(requests.try_iter().count(), expected_requests);
        assert!(
            Dataset::open(cache.path(), Split::Test, &mut |_| {})? == Dataset::sample(Split::Test)?
        );
    }
    Ok(())
}

#[test]
fn a_failed_download_leaves_nothing_and_says_where_the_files_go() -> Outcome {
    let (address, _) = serve()?;
    let cache = tempfile::tempdir()?;
    let fetch =
        || remote(&address, &["wrong", "cut"]).fetch(Split::Test, cache.path(), &mut |_| {});
    assert_refused(fetch(), "the checksum is wrong");
    assert_refused(
        fetch(),
        &format!("Put {} and {} in {}", FILES[0], FILES[1], cache.path().display()),
    );
    assert_eq!(cache.path().read_dir()?.count(), 0);
    Ok(())
}

/// Runs a command that downloads from `mirror`, with these variables and no other proxy, and returns
/// its error. The sample isn't all of MNIST, so even a download that arrives is refused.
fn download_error(mirror: &str, variables: &[(&str, &std::ffi::OsStr)]) -> Outcome<String> {
    let shell = Shell::with_model()?;
    let mut command = shell.command("predict model --data mnist");
    for name in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    let failed = command
        .env("GIBBON_MNIST_MIRRORS", mirror)
        .envs(variables.iter().copied())
        .assert()
        .code(1);
    Ok(String::from_utf8(failed.get_output().stderr.clone())?)
}

/// Only on Linux can a variable add to the system's certificates.
#[cfg(target_os = "linux")]
#[test]
fn the_systems_certificates_decide_whom_to_trust() -> Outcome {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    let tls = crate::support::fixture("tls");
    let chain = vec![CertificateDer::from_pem_file(tls.join("server.pem"))?];
    let key = PrivateKeyDer::from_pem_file(tls.join("server-key.pem"))?;
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    let config = std::sync::Arc::new(builder.with_single_cert(chain, key)?);
    let (address, requests) = serve_through("https", move |stream| {
        rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream)
    })?;
    let mirror = format!("{address}/good");
    assert!(download_error(&mirror, &[])?.contains("certificate") && requests.try_recv().is_err());
    let trusting =
        download_error(&mirror, &[("SSL_CERT_FILE", tls.join("authority.pem").as_os_str())])?;
    assert!(trusting.contains("the checksum is wrong"), "{trusting}");
    Ok(())
}

#[test]
fn a_proxy_is_used_unless_the_host_is_excepted() -> Outcome {
    // This proxy refuses everything, so the server hears only from those who go round it.
    let (proxy, proxied) = serve()?;
    let (server, direct) = serve()?;
    let mirror = format!("{server}/good");
    let proxy = ("HTTP_PROXY", proxy.as_ref());
    download_error(&mirror, &[proxy])?;
    assert!(
        proxied.try_recv()?.contains(server.trim_start_matches("http://"))
            && direct.try_recv().is_err()
    );
    download_error(&mirror, &[proxy, ("NO_PROXY", "127.0.0.1".as_ref())])?;
    assert!(proxied.try_recv().is_err() && direct.try_recv().is_ok());
    Ok(())
}

#[test]
fn a_socks_proxy_is_not_gone_round() -> Outcome {
    let proxy = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("socks5://{}", proxy.local_addr()?);
    // It notes the version that each client greets it with, and hangs up.
    let (greeted, versions) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let mut version = [0];
            _ = std::io::Read::read_exact(&mut client, &mut version)
                .map(|()| greeted.send(version));
        }
    });
    let (server, direct) = serve()?;
    download_error(&format!("{server}/good"), &[("ALL_PROXY", address.as_ref())])?;
    assert!(versions.try_recv() == Ok([5]) && direct.try_recv().is_err());
    Ok(())
}

#[test]
fn files_put_in_the_cache_by_hand_are_used() -> Outcome {
    use_files_put_in_the_cache("mnist", "GIBBON_MNIST_MIRRORS")?;
    use_files_put_in_the_cache("fashion-mnist", "GIBBON_FASHION_MNIST_MIRRORS")
}

fn use_files_put_in_the_cache(name: &str, mirrors: &str) -> Outcome {
    let (address, requests) = serve()?;
    let shell = Shell::with_model()?;
    let predict = || {
        shell
            .command(&format!("predict model --data {name} --limit 1"))
            .env(mirrors, format!("{address}/gone"))
            .assert()
    };
    let folder = shell.path("cache").join(name);
    let failure = predict().code(1);
    assert!(
        String::from_utf8_lossy(&failure.get_output().stderr).contains(&*folder.to_string_lossy())
    );
    FILES.iter().try_for_each(|name| std::fs::write(folder.join(name), sample_file(name)))?;
    predict().success();
    assert_eq!(requests.try_iter().count(), 1);
    Ok(())
}

#[test]
fn cifar_comes_once_from_the_first_good_mirror_and_again_if_a_batch_is_missing() -> Outcome {
    let (address, requests) = serve()?;
    let shell = Shell::with_model()?;
    let folder = shell.path("cache/cifar-10");
    let mirrors = ["gone", "cut", "wrong", "good"].map(|it| format!("{address}/{it}"));
    let checksum = hex::encode(Sha256::digest(cifar_archive()?));
    let bad = Cifar { mirrors: mirrors[..3].into(), checksum: checksum.clone() };
    assert_refused(bad.fetch(&folder, &mut |_| {}), "the checksum is wrong");
    assert_eq!((requests.try_iter().count(), folder.read_dir()?.count()), (3, 0));

    let remote = Cifar { mirrors: mirrors.into(), checksum };
    let fetch = || remote.fetch(&folder, &mut |_| {}).map(|_| requests.try_iter().count());
    assert_eq!([fetch()?, fetch()?], [4, 0]);
    std::fs::remove_file(folder.join("data_batch_3.bin"))?;
    assert_eq!((fetch()?, folder.read_dir()?.count()), (4, 7));
    assert_eq!(shell.json("train --data cifar-10 --arch mlp --epochs 1 --out new")?["images"], 5);
    assert_eq!(Dataset::open(&folder, Split::Test, &mut |_| {})?.labels()?, [9]);
    Ok(())
}
