//! `seawall init`: prints a starting config from a database's tables.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Result, ensure};
use seawall_sql::{Database, Declaration, Table};
use url::Url;

use super::{Verdict, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// sqlite://FILE, mysql://USER@HOST/DATABASE or postgres://USER@HOST/DATABASE
    database_url: String,
}

pub async fn run(Arguments { database_url }: Arguments) -> Result<Verdict> {
    let database = Database::connect(&database_url).await?;
    let mut config = format!(
        "# A starting config. Remove the caches that you do not need, then run `seawall check`.\n\n\
         [server]\nhttp = \"127.0.0.1:7600\"\nresp = \"127.0.0.1:7601\"\n\n\
         # With Redis, gateways share their rows and their invalidations.\n\
         # [redis]\n# url = \"redis://127.0.0.1:6379\"\n\n[origin]\nurl = {}\n",
        quote(&portable(&database_url)?)
    );
    let (mut names, mut caches) = (HashSet::new(), 0);
    for table in database.tables().await? {
        match section(&database, &table, &mut names).await {
            Ok(section) => {
                write!(config, "\n{section}")?;
                caches += 1;
            }
            Err(why) => {
                let why = why.to_string().replace(char::is_control, " ");
                writeln!(
                    config,
                    "\n# The table {} is left out: {why}",
                    quote(&table.name)
                )?;
            }
        }
    }
    database.close().await;
    say!("{}", config.trim_end())?;
    if caches == 0 {
        eprintln!("seawall: the database has no table that can be cached as it is");
    }
    Ok(Verdict::fine_if(caches > 0))
}

async fn section(
    database: &Database,
    table: &Table,
    names: &mut HashSet<String>,
) -> Result<String> {
    let key = &table.primary_key;
    ensure!(!key.is_empty(), "it has no primary key");
    ensure!(
        !key.iter().any(|column| looks_secret(column)),
        "its key looks like a secret"
    );
    let all = table.columns.iter().map(|column| &column.name);
    let shown = all.clone().filter(|column| !looks_secret(column));
    database
        .prepare(&Declaration::table(&table.name, key, shown))
        .await?;

    let name = cache_name(&table.name, names);
    let is_bare = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let name = if is_bare { name } else { quote(&name) };
    let key = match &key[..] {
        [column] => quote(column),
        columns => format!(
            "[{}]",
            columns
                .iter()
                .map(|column| quote(column))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    let mut section = format!(
        "[cache.{name}]\ntable = {}\nkey = {key}\ncolumns = [\n",
        quote(&table.name)
    );
    for column in all {
        match looks_secret(column) {
            true => writeln!(section, "    # {},  # looks like a secret", quote(column))?,
            false => writeln!(section, "    {},", quote(column))?,
        }
    }
    Ok(section + "]\n")
}

/// The table's name, made valid and unlike any in `taken`.
fn cache_name(table: &str, taken: &mut HashSet<String>) -> String {
    let plain = table
        .chars()
        .take(56)
        .map(|c| if c.is_alphanumeric() { c } else { '_' });
    let stem: String = plain.collect();
    let mut names = [stem.clone()]
        .into_iter()
        .chain((2..).map(|n| format!("{stem}_{n}")));
    names
        .find(|name| seawall::check_name(name).is_ok() && taken.insert(name.clone()))
        .unwrap_or(stem)
}

/// A JSON string is a TOML string too, and stays on one line, so it is safe in a comment.
fn quote(text: &str) -> String {
    serde_json::Value::from(text)
        .to_string()
        .replace('\x7f', "\\u007f")
}

/// The URL as a config should hold it: with no password, and right from any folder.
fn portable(database_url: &str) -> Result<String> {
    if let Some(rest) = database_url.strip_prefix("sqlite:") {
        let path = rest.strip_prefix("//").unwrap_or(rest);
        if path.starts_with('/') {
            return Ok(database_url.into());
        }
        let folder = std::env::current_dir()?.display().to_string();
        return Ok(format!(
            "sqlite://{}/{path}",
            folder.replace('%', "%25").replace('?', "%3F")
        ));
    }
    let url = Url::parse(database_url)?;
    let in_query = url
        .query()
        .unwrap_or_default()
        .split('&')
        .find(|pair| pair.starts_with("password="));
    let mut text = url.to_string();
    if let Some(password) = url.password() {
        text = text.replacen(&format!(":{password}@"), ":${DATABASE_PASSWORD}@", 1);
    }
    if let Some(pair) = in_query {
        text = text.replacen(pair, "password=${DATABASE_PASSWORD}", 1);
    }
    if text != url.as_str() {
        eprintln!(
            "The config holds no password: set DATABASE_PASSWORD to it, spelled as in the URL."
        );
    }
    Ok(text)
}

fn looks_secret(column: &str) -> bool {
    const WORDS: [&str; 15] = [
        "pass", "pwd", "pw", "pin", "salt", "hash", "secret", "secrets", "token", "otp", "totp",
        "ssn", "cvv", "cvc", "iban",
    ];
    const PARTS: [&str; 16] = [
        "password",
        "passwd",
        "passphrase",
        "passcode",
        "credential",
        "apikey",
        "accesskey",
        "privatekey",
        "secretkey",
        "encrypt",
        "cardnumber",
        "creditcard",
        "socialsecurity",
        "recoverycode",
        "accesstoken",
        "sessionkey",
    ];
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in column.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        previous = letter;
    }
    let words: Vec<&str> = spaced.split(|c: char| !c.is_alphabetic()).collect();
    let joined = words.concat();
    // `token_id` points at a secret, and is not one.
    let is_reference = words.last() == Some(&"id");
    !is_reference
        && (words.iter().any(|word| WORDS.contains(word))
            || PARTS.iter().any(|part| joined.contains(part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_names_that_only_resemble_them() {
        for column in [
            "password_hash",
            "PasswordSalt",
            "API_KEY",
            "resetToken",
            "ssn",
            "pin2",
        ] {
            assert!(looks_secret(column), "{column}");
        }
        for column in [
            "shipping",
            "passenger",
            "secretary",
            "hashtag",
            "token_id",
            "key",
        ] {
            assert!(!looks_secret(column), "{column}");
        }
    }

    #[test]
    fn a_password_is_left_out_wherever_the_url_has_it() {
        let hidden = portable("postgres://app:app@db/app?password=x&sslmode=require").unwrap();
        let expected = "postgres://app:${DATABASE_PASSWORD}@db/app?password=${DATABASE_PASSWORD}&sslmode=require";
        assert_eq!(hidden, expected);
    }
}
