//! Finds the package registry that `npx` or `uvx` will download from, so that the germline may reach it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use germline_api::{EndpointSpec, EnvVar, GermlineToolSpec};
use germline_flow::Origin;

use super::convert::{launcher_image, looks_random};

#[derive(clap::Args)]
#[group(id = "packages")]
pub struct RegistryOptions {
    /// A URL that `npx` may download from. By default, this machine's npm is asked.
    #[arg(long, value_name = "URL")]
    npm_registry: Option<String>,
    /// The index that `uvx` may download from. By default, this machine's pip is asked.
    #[arg(long, value_name = "URL")]
    python_index: Option<String>,
}

/// A registry, with the variable that sends the program there and the origins that it will reach.
pub struct PackageRegistry {
    pub variable: (&'static str, String),
    pub origins: BTreeSet<String>,
}

impl RegistryOptions {
    /// If the spec's command is `npx` or `uvx`, lets it download from its registry, and returns an image that has it.
    pub async fn equip(&self, spec: &mut GermlineToolSpec) -> Result<Option<String>> {
        let program = spec.command.first().cloned().unwrap_or_default();
        let Some(image) = launcher_image(&program, false, None) else { return Ok(None) };
        let unknown =
            || format!("cannot tell which registry {program} uses; name it with --npm-registry or --python-index");
        let PackageRegistry { variable: (name, value), origins } =
            self.source(&program, None).await.with_context(unknown)?;
        spec.env.insert(0, EnvVar { name: name.into(), value });
        let endpoints = origins.into_iter().map(|url| EndpointSpec { url: Some(url), ..EndpointSpec::default() });
        spec.startup.endpoints.extend(endpoints);
        Ok(Some(image))
    }

    /// `own` is the registry that the server's entry names.
    pub async fn source(&self, program: &str, own: Option<String>) -> Option<PackageRegistry> {
        let (name, given, asked) = match program {
            "npx" => ("NPM_CONFIG_REGISTRY", &self.npm_registry, &["npm", "config", "get", "registry"][..]),
            "uvx" => ("UV_DEFAULT_INDEX", &self.python_index, &["python3", "-m", "pip", "index", "--help"][..]),
            _ => return None,
        };
        let text = match given.clone().or(own) {
            Some(url) => url,
            None => {
                let text = super::pins::ask(asked, "").await?;
                text.split_once("--index-url")
                    .map_or(&*text, |(_, help)| help)
                    .split_whitespace()
                    .find(|word| word.contains("://"))?
                    .trim_end_matches([')', '.'])
                    .into()
            }
        };
        // The germline gets no credential.
        let mut url = url::Url::parse(&text).ok().filter(|url| !looks_random(url.path()))?;
        url.set_username("").and(url.set_password(None)).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        let mut origins = BTreeSet::from([Origin::of(url.as_str())?.to_string()]);
        if program == "uvx" {
            // An index may keep its files on another host, which any of its pages shows.
            let page = germline_net::web::get(&format!("{}/pip/", url.as_str().trim_end_matches('/')), None)
                .await
                .unwrap_or_default();
            let page = String::from_utf8_lossy(&page);
            let links = page
                .split("href=\"")
                .skip(1)
                .filter_map(|rest| rest.split('"').next())
                .filter(|link| link.contains("://"));
            origins.extend(links.filter_map(Origin::of).last().map(|origin| origin.to_string()));
        }
        Some(PackageRegistry { variable: (name, url.into()), origins })
    }
}
