//! Times and durations as people type them.

use jiff::civil::{Date, DateTime};
use jiff::{Span, SpanRelativeTo, Timestamp, Unit, ZonedDateTime};

use super::tool::ToolError;
use crate::store::Time;

/// The first moment that `text` covers.
pub fn start_of(field: &str, text: Option<&str>) -> Result<Option<Time>, ToolError> {
    text.map(|text| Ok(period(field, text)?.0)).transpose()
}

/// The last moment that `text` covers: for a day, its end.
pub fn end_of(field: &str, text: Option<&str>) -> Result<Option<Time>, ToolError> {
    text.map(|text| Ok(period(field, text)?.1)).transpose()
}

fn period(field: &str, text: &str) -> Result<(Time, Time), ToolError> {
    if let Ok(time) = text.trim().parse::<Timestamp>() {
        return Ok((time.into(), time.into()));
    }
    let forms =
        "use RFC 3339 (2026-05-08T13:56:00Z), a date, `yesterday`, or a time ago such as `2h`";
    local_period(&text.trim().to_lowercase(), &ZonedDateTime::now())
        .map(|(start, end)| (start.timestamp().into(), end.timestamp().into()))
        .map_err(|_| ToolError::argument(field, format!("is not a time; {forms}")))
}

fn local_period(
    text: &str,
    now: &ZonedDateTime,
) -> Result<(ZonedDateTime, ZonedDateTime), jiff::Error> {
    let zone = now.time_zone().clone();
    let day = match text {
        "today" => now.date(),
        "yesterday" => now.date().yesterday()?,
        _ if text.len() == "2026-05-08".len() && text.contains('-') => text.parse::<Date>()?,
        _ => {
            let moment = match text.parse::<Span>() {
                Ok(ago) => now.checked_sub(ago.abs())?,
                Err(_) if text == "now" => now.clone(),
                Err(_) => text.parse::<DateTime>()?.to_zoned_datetime(zone)?,
            };
            return Ok((moment.clone(), moment));
        }
    };
    let start = day.to_zoned_datetime(zone)?;
    Ok((start.clone(), start.end_of_day()?))
}

/// A duration such as `90s` or `1h 30m`, for a command's flag.
pub fn parse_ms<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let total =
        |span: Span| span.total((Unit::Millisecond, SpanRelativeTo::days_are_24_hours())).ok();
    let ms = if text == "0" { Some(0.0) } else { text.parse().ok().and_then(total) };
    let ms = ms.filter(|&ms| ms >= 0.0).and_then(|ms| (ms as u64).try_into().ok());
    ms.ok_or_else(|| "give a duration with its unit, such as 500ms, 30s, 10m or 2d".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_and_durations_are_read_in_the_local_zone() {
        let now: ZonedDateTime = "2026-05-08T10:00:00+02:00[+02:00]".parse().unwrap();
        let read = |text| {
            let (start, end) = local_period(text, &now).unwrap();
            format!("{} {}", Time::from(start.timestamp()), Time::from(end.timestamp()))
        };
        assert_eq!(read("yesterday"), "2026-05-06T22:00:00.000Z 2026-05-07T21:59:59.999Z");
        assert_eq!(read("2026-05-07"), read("yesterday"));
        assert_eq!(read("2h"), "2026-05-08T06:00:00.000Z 2026-05-08T06:00:00.000Z");
        assert_eq!(read("2 hours ago"), read("2026-05-08 08:00"));
        assert!(local_period("05/07/2026", &now).is_err());
    }
}
