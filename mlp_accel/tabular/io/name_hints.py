"""What a column's name suggests about its values."""

import re

from .names import normalize_name, split_name


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_IDENTIFIERS = _to_set(
    "id uuid guid idx rowid rownum rowno rownumber recno rownames unnamed identifier"
)
_CODES = _to_set("no nr nbr code key ref reference serial account phone ssn sku")
_NUMBERING = _CODES | {"index", "number", "num"}
# The rows of one person or unit are dependent, and new data has other persons or units.
_PERSONS = _to_set(
    "patient subj participant person individual respondent volunteer athlete speaker"
)
# Alone, these may also name an ordinary category: a school subject, or a unit of measurement.
_SUBJECTS = _PERSONS | _to_set(
    "subject donor student pupil employee customer cust client user player animal mouse rat unit "
    "engine"
)
# These need the suffix "id", since "family" may be a size, and "session number" an ordinal.
_UNITS = _SUBJECTS | _to_set(
    "child emp worker member writer driver household family dog cow bird machine device sensor "
    "vehicle battery specimen session pat sub usubj subjid resp hh author plant tree lesion "
    "recording cluster twin mother litter bearing turbine robot"
)
# Without another word, a repeated key is that of the person or unit that the table is about.
_SUBJECT_KEYS = _to_set("id pid eid uid mrn ptid hhid")
_PSEUDONYMS = _to_set("anon anonymized anonymised hashed masked pseudo")
_RECORDS = _to_set(
    "passenger order product item store account loan transaction record sample case object row "
    "obs observation entry invoice ticket merchant shop policy claim card contract branch vendor "
    "supplier part batch lot flight route receipt booking application registration tracking"
)
_KEYS = _to_set("code key sku ssn")  # repeated integers under such a name have no order
_OUTLETS = _to_set("merchant store shop vendor supplier branch")
_NUMBERED = _to_set("account product part policy card flight route")
_AMOUNT_RECORDS = _to_set("loan transaction invoice order ticket claim account contract receipt")
_MEASURES = _to_set(
    "price cost salary income revenue sales amount balance budget principal value total fee wage "
    "profit area size weight mass height length width depth altitude elevation distance mileage "
    "population age score dose temperature temp pressure speed voltage frequency wavelength angle "
    "position level volume rate count quantity duration time timestamp year month week day hour "
    "minute second seconds step cycle epoch period t"
)
_COUNTS = _to_set(
    "count counts cnt number num n nb qty quantity total frequency visits claims children kids "
    "defects accidents purchases orders calls clicks goals deaths cases events failures errors "
    "incidents admissions complaints bedrooms rooms items units days awards absences arrests "
    "articles publications citations patents births crashes injuries returns rentals trips "
    "siblings dependents pregnancies seizures attempts bugs faults outages tickets views sold"
)
_CLASSES = _to_set("class label category species diagnosis digit type cultivar")
_TARGETS = (_CLASSES - {"category", "type"}) | _to_set(
    "target y outcome response labels classlabel survived churn"
)
_TIMES = _to_set("time timestamp ts date datetime epoch unix unixtime utc created updated modified")
_DATES = _to_set("date dt ds day yyyymmdd ymd datekey")
_BIRTHS = _to_set("birth birthdate birthday birthdt brthdt bday bdate born dob dateofbirth")
_ORIGINS = _BIRTHS | _to_set("built construction renovated founded established manufacture")
_DEADLINES = _to_set("expiry expiration expires maturity due deadline until")
_POSTAL_CODES = _to_set("zip zipcode postcode postal")
_REMARKS = _to_set("comment comments note notes remark remarks description text")
_SAMPLE_WEIGHT = re.compile(
    "(sample|sampling|instance|case|row|obs|observation|example|class|survey|importance|event)"
    "(weights?|wts?|wgt)|fnlwgt|pweight|perwt"
)


def _get_last_word(name: str) -> str:
    return "".join(split_name(name)[-1:])


def suggests_identifier(name: str) -> bool:
    words = split_name(name) or ("",)
    first, last = words[0], words[-1]
    # Not every word that ends in "id" qualifies: acid, paid and valid do not.
    is_joined = last.endswith("id") and last[:-2] in _UNITS | _RECORDS
    is_numbered = last in _NUMBERING and first in ("sample", "row", "case", "record", "serial")
    return is_joined or is_numbered or last in _IDENTIFIERS or first in ("id", "unnamed")


def suggests_group_key(name: str) -> bool:
    """Whether the name is that of a person or unit, alone or as in `patient_id`."""
    words = split_name(name) or ("",)
    if len(words) == 1:
        is_joined = words[0].endswith("id") and words[0][:-2] in _UNITS
        return is_joined or words[0] in _SUBJECTS | _SUBJECT_KEYS
    if words[-1] in _NUMBERING | {"name", "email", "hash"}:
        return words[-2] in _SUBJECTS
    if words[-1] in _PSEUDONYMS or words[0] in _PSEUDONYMS:
        return suggests_group_key("_".join(word for word in words if word not in _PSEUDONYMS))
    is_prefixed = words[0] == "id" and words[-1] in _UNITS
    return is_prefixed or (words[-1] in _IDENTIFIERS and words[-2] in _UNITS)


def suggests_person(name: str) -> bool:
    return normalize_name(name) in _PERSONS


def suggests_numbering(name: str) -> bool:
    """Whether distinct integers under this name would number the rows."""
    words = split_name(name) or ("",)
    is_entity = len(words) == 1 and words[0] in _UNITS | _RECORDS
    return name == "#" or is_entity or (words[-1] in _NUMBERING and not suggests_measure(name))


def may_name_measure(name: str) -> bool:
    """Whether a name that suggests numbering may also be a measure, as `loan` or `wave_number`."""
    *qualifiers, last = split_name(name) or ("",)
    if not qualifiers:
        return last in _AMOUNT_RECORDS
    return last in _NUMBERING - _CODES and qualifiers[-1] not in _UNITS | _RECORDS | _CODES


def suggests_key(name: str) -> bool:
    """Whether integers under this name identify something, and have no magnitude."""
    *qualifiers, last = split_name(name) or ("",)
    if qualifiers and last in _NUMBERING - {"index"} and qualifiers[-1] in _OUTLETS | _NUMBERED:
        return True
    is_key = last in _KEYS or (last in _OUTLETS and not qualifiers)
    return is_key or suggests_identifier(name) or suggests_postal_code(name)


def suggests_code(name: str) -> bool:
    """Whether letters may occur among the digits, as in the invoice number C536365."""
    words = split_name(name)
    is_code = len(words) > 1 and words[-1] in _CODES
    return is_code or suggests_identifier(name) or suggests_postal_code(name)


def suggests_postal_code(name: str) -> bool:
    return not _POSTAL_CODES.isdisjoint(split_name(name))


def suggests_measure(name: str) -> bool:
    return not _MEASURES.isdisjoint(split_name(name))


def suggests_count(name: str) -> bool:
    return not _COUNTS.isdisjoint(split_name(name))


def suggests_class(name: str) -> bool:
    return _get_last_word(name) in _CLASSES


def suggests_target(name: str) -> bool:
    return normalize_name(name) in _TARGETS


def suggests_time(name: str) -> bool:
    return not _TIMES.isdisjoint(split_name(name)) or _get_last_word(name) == "at"


def suggests_date(name: str) -> bool:
    return not _DATES.isdisjoint(split_name(name)) or suggests_time(name)


def suggests_serial_date(name: str) -> bool:
    """Whether a number such as 45000 under this name is a date, rather than an amount."""
    words = split_name(name)
    is_event = words[1:] == ("on",) and words[0].endswith(("ed", "sold"))
    is_event |= words[1:] == ("at",) and words[0] in _TIMES  # but "valued_at" is an amount
    if is_event or words in (("timestamp",), ("datetime",), ("dob",)):
        return True
    is_amount = "to" in words or suggests_measure(name)  # as in "paid to date"
    return "date" in words and not is_amount and not suggests_identifier(name)


def suggests_birth_date(name: str) -> bool:
    return not _BIRTHS.isdisjoint(split_name(name))


def suggests_origin_date(name: str) -> bool:
    """Whether a date gives the age of a row's subject, rather than when the row was observed."""
    return not _ORIGINS.isdisjoint(split_name(name))


def suggests_saved_index(name: str) -> bool:
    """Whether this is the name that pandas or Dask writes for an index without one."""
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def suggests_future_date(name: str) -> bool:
    return not _DEADLINES.isdisjoint(split_name(name))


def suggests_free_text(name: str) -> bool:
    return _get_last_word(name) in _REMARKS


def suggests_sample_weight(name: str) -> bool:
    return bool(_SAMPLE_WEIGHT.fullmatch(normalize_name(name)))
