"""What expressions mean, by Kubernetes' definition of CEL for devices."""

import re

import pytest

from shim.cel import DeviceView, Evaluator, SelectorError, Version
from shim.core.plugins.devices.pools import Device
from shim.model.devices import Capacity, DeviceSpec
from shim.model.quantity import nanos
from tests.support.cel import matches

DEVICE = DeviceView(
    "gpu.example.com",
    {
        "model": "Acme X100-PCIE",
        "cores": 108,
        "ecc": True,
        "cuda": Version("12.10.1+build7"),
        "links": (1, 2, 4),
        "modes": ("mig", "mps"),
        "firmware": (Version("1.0.0"), Version("2.0.0-rc.1")),
        "site.example.org/tier": "gold",
        "site/rack": 7,
    },
    {"memory": nanos("40Gi"), "site.example.org/power": nanos("1500m")},
    False,
)


def evaluate(expression):
    """ATTRS and CAPS abbreviate the maps of the driver's domain."""
    expression = expression.replace("ATTRS", "device.attributes['gpu.example.com']")
    return matches(expression.replace("CAPS", "device.capacity['gpu.example.com']"), DEVICE)


MISMATCH = "== has a version, quantity or address on its left, and another type on its right"
TRUTHS = r"""
device.driver == 'gpu.example.com' && !device.allowMultipleAllocations
ATTRS.ecc
ATTRS.cores == 108 && ATTRS.cores > 107.5 && ATTRS.cores == 108u && ATTRS.cores != '108'
ATTRS['model'] == 'Acme X100-PCIE' && ATTRS['mo' + 'del'].size() == 14
device.attributes['site.example.org'].tier == 'gold' && device.attributes.site.rack == 7
has(ATTRS.ecc) && !has(ATTRS.tier) && 'ecc' in ATTRS && !('tier' in ATTRS)
size(ATTRS) == 7 && size(device.attributes) == 3 && size(device.capacity) == 2
'site' in device.attributes && !('nobody' in device.attributes)
device.attributes['nobody'] == {} && device.capacity['nobody'].size() == 0
!has(device.attributes.nobody.model) && has(device.attributes.nobody)
device.attributes[?'nobody'].hasValue() && device.attributes.?nobody.value() == {}
device.attributes[?'nobody'].model.orValue('none') == 'none'
device.attributes[device.driver].ecc && device.attributes[device.driver + 'x'] == {}
cel.bind(all, device.attributes, all['nobody'] == {} && all.site.rack == 7)
cel.bind(d, device, cel.bind(c, d.capacity, !has(c['nobody'].memory)))
cel.bind(device, {'attributes': 1}, device.attributes == 1)
[{'attributes': 1}].all(device, device.attributes == 1)
"device.attributes['x']".size() == 22 // device.nothing()
ATTRS.?tier.orValue('none') == 'none' && ATTRS[?'cores'].value() == 108
ATTRS.?cores.optMap(n, n + 1) == optional.of(109) && !ATTRS.?tier.optFlatMap(t, optional.of(t)).hasValue()
ATTRS.?tier.or(ATTRS.?ecc).value() && !optional.ofNonZeroValue('').hasValue()
[?ATTRS.?tier, ?ATTRS.?cores] == [108] && {?'a': ATTRS.?tier, 'b': 1} == {'b': 1}
ATTRS.links.first().value() == 1 && [optional.of(1), optional.none()].unwrapOpt() == [1]
ATTRS.absent == 1 || true
!(ATTRS.absent == 1 && false)
CAPS.memory == quantity('40960Mi') && CAPS.memory != quantity('40G')
CAPS.memory.isGreaterThan(quantity('4e10')) && CAPS.memory.isLessThan(quantity('1Ti'))
CAPS.memory.compareTo(quantity('40Gi')) == 0 && CAPS.memory in [quantity('1'), quantity('40Gi')]
CAPS.memory.add(quantity('1Gi')).sub(1).add(2).sub(quantity('41Gi')).asInteger() == 1
device.capacity['site.example.org'].power.asApproximateFloat() == 1.5
!quantity('1500m').isInteger() && !quantity('1e30').isInteger() && quantity('5k').isInteger()
['1000m', '1.0', '1.5Gi', '100Ti', '1Pi', '0.1000k', '1000000000000000000'].all(q, !quantity(q).isInteger())
['1.5k', '99Ti', '12e3', '007', '-3', '999999999999999999', '9E'].all(q, quantity(q).isInteger())
!quantity('500m').add(quantity('500m')).isInteger() && !quantity('1000m').sub(2).isInteger()
quantity('1').add(quantity('0m')).isInteger() && quantity('0m').add(1).isInteger()
quantity('1000m') == quantity('1') && quantity('1.5Gi') in [quantity('1536Mi')]
!(ATTRS.model == semver('1.0.0')) && semver('1.0.0') != ATTRS.model && !(ATTRS.cuda == null) && !ATTRS.cuda.includes(1)
sign(quantity('-1n')) == -1 && sign(quantity('0')) == 0 && isQuantity('1.5Gi') && !isQuantity('1 GB')
ATTRS.cuda == semver('12.10.1') && ATTRS.cuda != '12.10.1' && ATTRS.cuda.isGreaterThan(semver('12.9.0'))
[ATTRS.cuda.major(), ATTRS.cuda.minor(), ATTRS.cuda.patch()] == [12, 10, 1]
semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) && semver('2.0.0').compareTo(semver('10.0.0')) == -1
semver('v01.2', true) == semver('1.2.0') && isSemver('v1', true) && !isSemver('v1') && !isSemver('1-rc', true)
type(ATTRS.cuda) == type(semver('1.0.0')) && type(ATTRS.cores) == int && type(ATTRS.links) == list
ATTRS.links.includes(4) && !ATTRS.links.includes(3) && ATTRS.cores.includes(108) && !ATTRS.model.includes('Acme')
ATTRS.firmware.includes(semver('2.0.0-rc.1')) && ATTRS.firmware.exists(v, v.major() == 1) && 'mig' in ATTRS.modes
cel.bind(list, [1], cel.bind(args, 1, list.includes(args) && list.indexOf(args) == 0))
ATTRS.links.all(n, n > 0) && ATTRS.links.exists_one(n, n == 2) && ATTRS.links.filter(n, n > 1).map(n, n * 2) == [4, 8]
ATTRS.exists(name, value, name == 'cores' && value == 108) && ATTRS.links.all(at, n, n > at)
ATTRS.links.existsOne(at, n, at == 2) && ATTRS.links.transformList(at, n, at > 0, at * n) == [2, 8]
{'a': 1}.transformMap(k, v, v + 1) == {'a': 2} && {'a': 1, 'b': 2}.transformMapEntry(k, v, {v: k}) == {1: 'a', 2: 'b'}
[5, 6].transformMapEntry(key, value, key > 0, {value: [key], 0: []}) == {6: [1], 0: []}
device.attributes.all(domain, device.attributes[domain].all(name, device.attributes[domain][name] != 'x'))
ATTRS.links.isSorted() && !['b', 'a'].isSorted() && [].isSorted() && [1, 1].isSorted()
ATTRS.links.sum() == 7 && [0.5, 1.0].sum() == 1.5 && [1u].sum() == 1u && [].sum() == 0
[duration('1m'), duration('30s')].sum() == duration('90s') && [[1, 2].sum(), [3].sum()].sum() == 6
[3, 1, 2].min() == 1 && [3, 1, 2].max() == 3 && ATTRS.modes.max() == 'mps'
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(5) == -1 && [].lastIndexOf(5) == -1
[optional.of(1), optional.none()].indexOf(optional.none()) == 1 && [optional.of(1)].includes(optional.of(1))
[3, 1, 3].distinct().sort().reverse() == [3, 1] && [[1], [2, 3]].flatten().slice(1, 3) == [2, 3]
lists.range(3) == [0, 1, 2] && ['bb', 'a'].sortBy(s, s.size()) == ['a', 'bb']
sets.contains(ATTRS.links, [1, 4]) && sets.intersects(ATTRS.modes, ['mig']) && sets.equivalent([1, 1], [1])
ATTRS.model.indexOf('X') == 5 && 'abab'.lastIndexOf('a') == 2 && 'abab'.indexOf('a', 1) == 2
ATTRS.model.lowerAscii().split('-')[1].upperAscii() == 'PCIE' && ATTRS.model.substring(5, 9).charAt(0) == 'X'
' a '.trim().replace('a', 'bb') == 'bb' && ATTRS.modes.join('+') == 'mig+mps' && size('é') == 1
'%s has %d'.format([ATTRS.model, ATTRS.cores]).endsWith('has 108') && strings.quote('a') == '"a"'
ATTRS.model.matches('X[0-9]{3}-') && matches('é', '^.$') && !'٣'.matches(r'\d') && 'a.b'.matches(r'\Qa.b\E')
ATTRS.model.find('[0-9]+') == '100' && 'abc'.find('[0-9]') == ''
'1 22 333'.findAll('([0-9])+') == ['1', '22', '333'] && '1 22 333'.findAll('[0-9]+', 2) == ['1', '22']
'baaac'.findAll('a*') == ['', 'aaa', ''] && 'ab'.findAll('') == ['', '', ''] && 'a'.findAll('a', 0) == []
int('7') == 7 && string(7) == '7' && double(1) == 1.0 && bytes('a') == b'a' && dyn(null) == null && -7 / 2 == -3
timestamp('2026-01-02T00:00:00Z').getFullYear() == 2026 && type(duration('1s')) == google.protobuf.Duration
ip('192.0.2.1').family() == 4 && ip('2001:DB8::1') == ip('2001:db8:0::1') && string(ip('2001:DB8::1')) == '2001:db8::1'
isIP('::1') && !isIP('1.2.3.04') && !isIP('fe80::1%eth0') && !isIP('::ffff:1.2.3.4') && !ip.isCanonical('2001:DB8::1')
cel.bind(u, url('HTTPS://me@example.com:8443/a b'), u.getScheme() == 'https' && u.getEscapedPath() == '/a%20b')
cel.bind(u, url('https://[::1]:80/'), u.getHost() == '[::1]:80' && u.getHostname() == '::1' && u.getPort() == '80')
url('/p?k=1&k=2&e=&s=a+b#end').getQuery() == {'k': ['1', '2'], 'e': [''], 's': ['a b']} && url('/p').getHost() == ''
isURL('/path') && !isURL('path') && !isURL('https://a:b:c/') && !isURL('https://a/%zz') && url('/a') == url('/a')
!format.dns1123Label().validate('1-a').hasValue() && format.dns1035Label().validate('1-a').value().size() == 1
!format.dns1123LabelPrefix().validate('a-').hasValue() && format.dns1123Subdomain().validate('a..b').hasValue()
!format.qualifiedName().validate('a.io/B_c').hasValue() && format.labelValue().validate('a/b').hasValue()
!format.named('uuid').value().validate('123e4567-e89b-12d3-a456-426614174000').hasValue()
!format.named('postcode').hasValue() && !format.byte().validate('aGk=').hasValue()
format.date().validate('2021-02-30').hasValue() && !format.datetime().validate('2021-02-03T04:05:06Z').hasValue()
ip('::').isUnspecified() && ip('127.0.0.1').isLoopback() && ip('fe80::1').isLinkLocalUnicast()
ip('ff02::1').isLinkLocalMulticast() && ip('10.0.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast()
cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/8').containsIP(ip('::1'))
cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/8').containsCIDR(cidr('10.0.0.0/7'))
cidr('10.1.2.3/8').masked() == cidr('10.0.0.0/8') && cidr('10.1.2.3/8').ip() == ip('10.1.2.3')
cidr('::1/128').prefixLength() == 128 && !isCIDR('10.0.0.0') && !isCIDR('10.0.0.0/255.0.0.0')
""".strip().splitlines()


@pytest.mark.parametrize("expression", TRUTHS)
def test_true_and_its_negation_false(expression):
    assert evaluate(expression) is True
    assert evaluate(f"!({expression}\n)") is False


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ATTRS.modle == 'x'", "the device has no attribute gpu.example.com/modle"),
        ("device.attributes['nobody'].model == 'x'", "the device has no attribute nobody/model"),
        ("cel.bind(c, CAPS, c.cores.isInteger())", "the device has no capacity gpu.example.com/cores"),
        ("{'a': true}.b", "no such key 'b'"),
        ("ATTRS.cores", "the result is not a bool"),
        ("ATTRS.?ecc", "the result is not a bool"),
        ("[{'a': ATTRS.?ecc}]", "the result is not a bool"),
        ("ATTRS.cuda == '12.10.1'", "gpu.example.com/cuda is a semver: compare it with semver('...')"),
        ("CAPS.memory == 40", "gpu.example.com/memory is a quantity: compare it with quantity('...')"),
        ("!(semver('1.0.0') == ATTRS.model)", MISMATCH),
        ("!(ATTRS.cuda == ATTRS.model)", MISMATCH),
        ("!(CAPS.memory.add(1) == ATTRS.cores)", MISMATCH),
        ("!ATTRS.firmware.exists(each, each == '1.0.0')", MISMATCH),
        ("!(ATTRS['cu' + 'da'] == '1.0.0')", MISMATCH),
        ("!(ATTRS.?cuda.orValue(1) == 1)", MISMATCH),
        ("!(ip('::1') == ATTRS.model)", MISMATCH),
        ("ATTRS.model > 1", "a value has the wrong type for _>_(string, int64)"),
        ("ATTRS.cuda.isLessThan(CAPS.memory)", "expected a Semver, not a Quantity"),
        ("quantity('1 GB').isInteger()", "'1 GB' is not a quantity such as 500m, 2 or 1.5Gi"),
        ("quantity('1000m').asInteger() == 1", "asInteger() needs a quantity for which isInteger() is true"),
        ("semver('1.2').major() == 1", "'1.2' is not a semantic version such as 1.2.3"),
        ("[].min() == 0", "min() of an empty list"),
        ("ATTRS.model.matches('(')", "invalid regular expression: missing ): ("),
        ("1 / (ATTRS.cores - 108) == 0", "divide by zero"),
    ],
)
def test_evaluation_errors_name_their_cause(expression, message):
    with pytest.raises(SelectorError, match=f"^{re.escape(message)}$"):
        evaluate(expression)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("true || shout('x') == 1", "the function shout() is not supported"),
        ("true || device.driver.shout()", "the method shout() is not supported"),
        ("true || format.postcode().validate('a').hasValue()", "the method postcode() is not supported"),
        ("true || [1].min(2) == 1", "the method min() is not supported with 1 argument(s)"),
        ("true || timestamp(0).getHours('UTC') == 0", "the method getHours() is not supported with 1 argument(s)"),
        ("true || kubernetes.Quantity{text: 'x'} == 1", "message literals such as kubernetes.Quantity{...}"),
        ("true || devise.driver == ''", "unknown name 'devise'"),
        ("true || device.name == ''", "'device' has no field 'name'"),
        ("device.driver ==", "1:17: Syntax error"),
        ("", "Syntax error"),
        ("'\ud800' == ''", "not valid Unicode"),
    ],
)
def test_mistakes_are_found_before_any_evaluation(expression, message):
    with pytest.raises(SelectorError, match=re.escape(message)):
        Evaluator().compile(expression)


def test_an_error_is_one_short_printable_line():
    with pytest.raises(SelectorError) as raised:
        evaluate(r"ATTRS['\x1b[2J\n" + "x" * 5000 + "']")
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) <= 300


def test_whether_a_capacity_is_an_integer_goes_by_its_spelling():
    evaluator = Evaluator()
    selector = evaluator.compile("device.capacity['d.io'].size.isInteger()")
    specs = [DeviceSpec("a", capacity={"size": Capacity(text)}) for text in ("100Ti", str(100 * 2**40))]
    views = [Device("d.io", "pool", spec, None, ()).view for spec in specs]
    assert [evaluator.matches(selector, view) for view in views] == [False, True]


@pytest.mark.parametrize(
    "expression",
    [
        "device.attributes['d'].model.endsWith('a')",
        "device.attributes['d'].modes[0] == 'a'",
        r"'a\x00b'.find('.+') == 'a'",
        "url('/?q=a%00b').getQuery()['q'] == ['a']",
    ],
)
def test_a_string_with_a_nul_is_not_taken_for_its_start(expression):
    with pytest.raises(SelectorError, match="NUL character"):
        matches(expression, DeviceView("d", {"model": "a\0b", "modes": ("a\0b",)}, {}, False))
