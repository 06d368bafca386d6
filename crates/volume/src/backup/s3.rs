//! The five calls of S3 that a backup needs, signed by Signature Version 4.

use std::collections::BTreeMap;
use std::io::Read;

use arneb_rpc::Timestamp;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Method, Request, StatusCode, Uri};
use md5::{Digest, Md5};
use ring::{digest, hmac};
use ureq::Agent;

use super::S3Settings;
use super::http::{self, Answer, Upload};
use super::objects::{Body, Objects};
use crate::driver::{Error, Result};
use crate::peers::plain_url;

/// The region in which a bucket is made unless the request names another
const FIRST_REGION: &str = "us-east-1";
/// The signature covers `Content-MD5` instead, which spares a second hash of each chunk
const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";

/// In the order in which they are signed
type Headers = BTreeMap<&'static str, String>;

pub(super) struct S3 {
    settings: S3Settings,
    agent: Agent,
}

pub(super) struct Bucket<'a> {
    s3: &'a S3,
    name: String,
}

impl S3 {
    pub(super) fn new(mut settings: S3Settings) -> Result<Self, crate::Error> {
        settings.url = plain_url(&settings.url).ok_or(crate::Error::PeerUrl("S3"))?.into();
        Ok(Self { agent: http::agent(settings.ca_file.as_deref())?, settings })
    }

    pub(super) fn default_bucket(&self) -> &str {
        &self.settings.bucket
    }

    pub(super) fn bucket(&self, name: String) -> Bucket<'_> {
        Bucket { s3: self, name }
    }
}

impl Bucket<'_> {
    /// `query` is empty, or a `?` and its parameters in the order of their names
    fn send(
        &self,
        method: Method,
        key: Option<&str>,
        query: &str,
        body: Option<Body>,
    ) -> Result<Answer> {
        let S3 { settings, agent } = self.s3;
        let url = format!("{}{}{query}", settings.url, http::path(&self.name, key));
        let url: Uri = url.parse().map_err(Error::failed)?;
        let upload = body.map(Upload::of).transpose()?;
        let host = url.authority().map(ToString::to_string).unwrap_or_default();
        let mut headers =
            Headers::from([("host", host), ("x-amz-content-sha256", UNSIGNED_PAYLOAD.into())]);
        headers.extend(upload.as_ref().map(|it| ("content-md5", BASE64_STANDARD.encode(it.md5))));
        if let Some(secret) =
            settings.customer_key.as_ref().filter(|_| key.is_some() && method != Method::DELETE)
        {
            headers.extend([
                ("x-amz-server-side-encryption-customer-algorithm", "AES256".into()),
                ("x-amz-server-side-encryption-customer-key", BASE64_STANDARD.encode(secret)),
                (
                    "x-amz-server-side-encryption-customer-key-md5",
                    BASE64_STANDARD.encode(Md5::digest(secret)),
                ),
            ]);
        }
        let request = || {
            let mut headers = headers.clone();
            headers.insert("x-amz-date", Timestamp::now().0.format("%Y%m%dT%H%M%SZ").to_string());
            headers.insert("authorization", authorization(settings, &method, &url, &headers));
            let request = Request::builder().method(&method).uri(&url);
            Ok(headers
                .into_iter()
                .fold(request, |request, (name, value)| request.header(name, value)))
        };
        http::send(agent, request, upload.as_ref())
    }
}

impl Objects for Bucket<'_> {
    fn make_container(&self) -> Result<()> {
        if http::found(self.send(Method::HEAD, None, "", None)?)?.is_some() {
            return Ok(());
        }
        let wish = match self.s3.settings.region.as_str() {
            FIRST_REGION => String::new(),
            region => format!(
                "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint>\
                 </CreateBucketConfiguration>"
            ),
        };
        match self.send(Method::PUT, None, "", Some(&|| Box::new(wish.as_bytes())))? {
            // Another backup has just made it.
            answer if answer.status() == StatusCode::CONFLICT => Ok(()),
            answer => http::stored(answer, &self.name),
        }
    }

    fn list(&self, prefix: &str) -> Result<BTreeMap<String, u64>> {
        let (mut lengths, mut resume) = (BTreeMap::new(), String::new());
        loop {
            let query = format!("?{resume}list-type=2&prefix={}", http::escape(prefix));
            let Some(answer) = http::found(self.send(Method::GET, None, &query, None)?)? else {
                return Ok(lengths);
            };
            let next = read_listing(&http::page(answer)?, &mut lengths);
            match next.ok_or_else(|| Error::failed("cannot read S3's list of objects"))? {
                Some(token) => resume = format!("continuation-token={}&", http::escape(&token)),
                None => return Ok(lengths),
            }
        }
    }

    fn get(&self, name: &str) -> Result<Option<Box<dyn Read>>> {
        Ok(http::found(self.send(Method::GET, Some(name), "", None)?)?.map(http::reader))
    }

    fn put(&self, name: &str, body: Body) -> Result<()> {
        http::stored(self.send(Method::PUT, Some(name), "", Some(body))?, &self.name)
    }

    fn delete(&self, name: &str) -> Result<()> {
        http::found(self.send(Method::DELETE, Some(name), "", None)?).map(drop)
    }
}

/// Adds a page's objects to `lengths`, and returns the token of the next page if there is one
fn read_listing(page: &str, lengths: &mut BTreeMap<String, u64>) -> Option<Option<String>> {
    fn text<'a>(node: roxmltree::Node<'a, '_>, tag: &str) -> Option<&'a str> {
        node.children().find(|child| child.tag_name().name() == tag)?.text()
    }
    let document = roxmltree::Document::parse(page).ok()?;
    let root = document.root_element();
    for object in root.children().filter(|child| child.tag_name().name() == "Contents") {
        lengths.insert(text(object, "Key")?.into(), text(object, "Size")?.parse().ok()?);
    }
    match text(root, "IsTruncated")? {
        "true" => Some(Some(text(root, "NextContinuationToken")?.into())),
        _ => Some(None),
    }
}

fn authorization(settings: &S3Settings, method: &Method, url: &Uri, headers: &Headers) -> String {
    let (time, payload) = (&headers["x-amz-date"], &headers["x-amz-content-sha256"]);
    let names = Vec::from_iter(headers.keys().copied()).join(";");
    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let (path, query) = (url.path(), url.query().unwrap_or_default());
    let request = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{payload}");
    let request = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));

    let scope = format!("{}/{}/s3/aws4_request", &time[..8], settings.region);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}");
    // Each part of the scope derives a key from the one before, and the last key signs the text.
    let secret = format!("AWS4{}", settings.secret_key).into_bytes();
    let signature = scope.split('/').chain([&*text]).fold(secret, |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    format!(
        "AWS4-HMAC-SHA256 Credential={}/{scope},SignedHeaders={names},Signature={}",
        settings.access_key,
        hex::encode(signature)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signature_is_that_of_the_example_in_amazons_manual() {
        let settings = S3Settings {
            url: String::new(),
            region: FIRST_REGION.into(),
            access_key: "EXAMPLE".into(),
            secret_key: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
            bucket: String::new(),
            customer_key: None,
            ca_file: None,
        };
        let headers = Headers::from([
            ("host", "examplebucket.s3.amazonaws.com".into()),
            ("range", "bytes=0-9".into()),
            ("x-amz-content-sha256", hex::encode(digest::digest(&digest::SHA256, b""))),
            ("x-amz-date", "20130524T000000Z".into()),
        ]);
        let signed =
            authorization(&settings, &Method::GET, &Uri::from_static("/test.txt"), &headers);
        assert!(
            signed.ends_with("f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41")
        );
    }

    #[test]
    fn listing_that_goes_on_gives_its_token_and_another_page_is_no_listing() {
        let page = "<R xmlns='x'><IsTruncated>true</IsTruncated><NextContinuationToken>t&amp;\
                    </NextContinuationToken><Contents><Key>a</Key><Size>3</Size></Contents></R>";
        let mut lengths = BTreeMap::new();
        assert_eq!(read_listing(page, &mut lengths), Some(Some("t&".into())));
        assert_eq!(lengths, BTreeMap::from([("a".into(), 3)]));
        assert_eq!(read_listing("<html>Welcome</html>", &mut lengths), None);
    }
}
