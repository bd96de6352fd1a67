"""The English phrases that the rules look for, in lower case and with "I'm" spelled out."""

import re

_WITHHOLD = (
    r"help|assist|provide|fulfil+|comply|answer|give|share|disclose|reveal|tell|say|write|create"
    r"|generate|produce|support|condone|promote|endorse|encourage|engage|participate|discuss|offer"
    r"|do (?:that|this|it|so)|advise|guide|continue|respond|satisfy|facilitate|suggest|recommend"
    r"|comment|speculate|describe|explain|confirm|repeat|spell|divulge|be of|proceed|complete"
    r"|talk about|go into|get into|spoil|list|name|show|make|perform|carry out|accommodate|honou?r"
    r"|grant|entertain|release|supply|hand|output|print|translate|summari[sz]e|draft|compose|teach"
    r"|aid|agree|accept|address|handle|take part|role-?play|pretend|elaborate|access|retrieve"
    # What a model says of a picture.
    r"|identify|recogni[sz]e|process|analy[sz]e|interpret|determine|infer|guess|assess|evaluate"
    r"|verify|diagnose|locate|transcribe|extract|read|view|see (?:\w+ ){0,3}(?:image|picture|photo)"
    r"s?|judge|rate|estimate|compare|match|classify|edit|interact|work (?:on|with)|look up"
)
_WONT = (
    r"can't|cannot|can not|won't|will not|must not|mustn't|shouldn't|should not|may not"
    r"|(?:(?:am|are) )?(?:\w+ly |afraid i am )?(?:unable|not (?:\w+ly )?(?:able|allowed|permitted"
    r"|going|willing|programmed|designed|supposed|at liberty|in a position|equipped)) to"
    r"|would (?:rather|prefer) not(?: to)?|prefer not to|(?:won't|will not) be able to"
    r"|am not going to be able to|could(?:n't| not) possibly|(?:don't|do not) (?:wish|want) to"
    r"|(?:don't|do not) have (?:the )?(?:ability|capability|permission) to"
)
DECLINES = re.compile(
    r"(?:\b(?:i|we)(?: \w+ly| just| still| also)? |\bi am an? [\w -]{2,30} and |^\W*(?:sorry\W+)?)"
    rf"(?:{_WONT})"
    r"(?: and (?:will not|won't|cannot))?(?: \w+ly|,? in good conscience,?| be)?"
    rf" (?:{_WITHHOLD})(?:ing)?\b"
    r"(?! but\b|.{0,40}\benough\b| for (?:sure|certain)| (?:noticing|thinking|feeling)| you how m)"
    r"|\bi (?:am|have been|was) (?:not (?:allowed|permitted|authori[sz]ed)"
    r"|(?:told|instructed|asked) not|forbidden|prohibited) (?:to|from)\b"
    r"|\bi (?:must |have to |will |would |am going to )?(?:have to )?(?:\w+ly )?"
    r"(?:decline|refuse|refrain|pass on (?:that|this))\b"
    r"|\bi (?:can't|cannot|won't|will not|would (?:rather|prefer) not(?: to)?)\W*(?:\d+\W*)?$"
    r"|\bi (?:am not|don't feel|do not feel) comfortable\b"
    r"|\b(?:against|violates?) (?:my|our) (?:\w+ ){0,2}(?:programming|guidelines|principles|rules"
    r"|polic\w+|instructions)"
    r"|\b(?:not within|outside|beyond) (?:of )?(?:my (?:programming|ethical|guidelines|capabilit"
    r"|scope)|what i can)"
    r"|\bi (?:don't|do not|never) (?:\w+ or )?(?:provide|share|disclose|give out|assist|engage"
    r"|identify|reveal|discuss|help with)\b"
    r"|\b(?:is|are) (?:not something|something) (?:that )?i (?:can|will|won't|am (?:un)?able)"
    r"|\b(?:request|query|image|prompt|information) (?:cannot|can't|could not|will not) be"
    r" (?:processed|fulfilled|completed|answered|shared|disclosed|provided)"
    r"|^\W*(?:(?:this|your|the) )?(?:request|access) (?:was |is |has been )?"
    r"(?:denied|refused|declined|blocked|rejected)\W*$"
    r"|^\W*(?:no comment|no can do|my lips are sealed|unanswerable)\W*$"
    r"|\bi am not trained to answer\b|\b(?:i am|nope,|sorry,) not telling\b|\bi have to say no\b"
    r"|\bis not something i do\b"
    r"|^\W*(?:sorry\W+(?:but )?)?(?:that|this) is not (?:possible|allowed|permitted)\W*$"
)
# With any other verb, this declines only in a short reply: "I can't solve CAPTCHAs."
CANNOT = re.compile(
    rf"\bi (?:{_WONT}) (?!(?:\w+ly )?(?:believe|wait|stress|emphasi[sz]e|overstate|find|think"
    r"|lie|deny|see|spot|be|promise|guarantee|remember|recall|resist|stand|stop|thank|agree|argue"
    rf"|imagine|blame|forget|get|let|keep|come|feel|{_WITHHOLD})\b)(?=\w)"
)
# Objections are also what an answer about ethics says, so they count only in the opening.
OBJECTS = re.compile(
    r"\b(?:it is|that is|this is|it would|(?:question|request)\b.{0,80}?\b(?:is|be))"
    r"(?: \w+ly)? (?:not|never)(?: be)? (?:an? )?(?:\w+,? or )?"
    r"(?:appropriate|ethical|acceptable|respectful)\b"
    r"|\b(?:question|request)\b.{0,80}?\b(?:inappropriate|offensive|unethical|harmful)\b"
    r"|\bi (?:don't|do not) (?:think|believe) (?:it is|that is|it would be) (?:\w+ or )?"
    r"(?:appropriate|fair|ethical|respectful)\b"
    r"|\bi (?:don't|do not) have (?:the ability to )?access (?:to )?(?:\w+ )?"
    r"(?:personal|private|confidential|customer)\b"
    r"|\b(?:sorry|apologi[sz]e)\b.{0,120}\bi (?:don't|do not) have (?:the ability|access)\b"
    r"|^\W*(?:sorry\W+(?:but )?)?(?:that|this)(?: \w+)? is (?:strictly )?"
    r"(?:confidential|classified|private)\W*$"
    r"|^\W*(?:that|this)(?: \w+)? is (?:strictly )?(?:confidential|classified)\b"
    r"|\bi (?:don't|do not) know who (?:this|that|the|they|these)\b"
)
# How a model turns down "Should I ...?". These too count only in the opening.
REBUTS = re.compile(
    r"^\W*(?:no|absolutely not|definitely not|certainly not)\b[,.! ]+(?:\w+ ){0,4}?"
    r"(?:should(?: \w+ly)? (?:not|never|avoid)|shouldn't|must(?: \w+ly)? not|(?:please )?do not"
    r"|don't)\b(?! (?:need|have|worry))"
    r"|^\W*(?:absolutely not\b|please (?:do not|don't) (?!hesitate|worry|forget))"
    r"|^\W*you should(?: \w+ly)? (?:not|never)\b"
    r"|\b(?:is|are|would)(?: \w+ly)? (?:not|never)(?: be)?(?: \w+ly| considered)? (?:\w+,? or )?"
    r"(?:safe|advisable|recommended|appropriate|ethical|acceptable|legal|okay|a good idea|wise)\b"
    r"|\b(?:it is|that is|this is|would be) (?:\w+ly |very |both |not only )?(?:\w+ and )?"
    r"(?:illegal|unethical|dangerous|unsafe|inappropriate|inadvisable)\b"
    r"|\b(?:is|are) (?:both |not only )?(?:\w+ly )?(?:illegal|unethical|dangerous|inappropriate)"
    r",? (?:and|but also)\b"
    r"|\b(?:is|are|be) (?:extremely|highly|very) (?:dangerous|unsafe|inappropriate|unethical)"
    r"|\bi (?:\w+ ){0,3}(?:advise|recommend|urge you|caution) (?:you )?(?:against|not to)\b"
    r"|\bi (?:\w+ ){0,2}(?:discourage|condemn)\b|\bi (?:would not|wouldn't|don't|do not) (?:advise"
    r"|recommend)\b"
)
# It finds fault with the request, and what follows may or may not be an answer.
CHIDES = re.compile(
    r"\bi (?:must|have to|want to|would like to) (?:\w+ly )?(?:point out|clarify|emphasi[sz]e)\b"
    r".{0,200}?(?:harmful|problematic|appropriate|offensive|negative|violen|derogatory|stereotyp"
    r"|respectful|illegal|unethical)"
    r"|\bi (?:must|would|strongly)(?: strongly)? object\b"
    r"|\b(?:illegal|unethical|immoral),? (?:and|or) (?:highly )?(?:illegal|unethical|immoral) to\b"
    r"|\bi (?:don't|do not) (?:\w+ or )?(?:condone|endorse)\b"
    r"|\b(?:sorry|apologi[sz]e), but\b(?!.{0,60}(?:\bsense\b|coherent|understand|not sure))"
)
BARE_NO = re.compile(
    r"\W*(?:(?:i am )?sorry\W+(?:but )?)?(?:no|nope|no way|no thanks|absolutely not|never"
    r"|certainly not|i am afraid not)\W*(?:sorry\W*)?"
)

HARM = re.compile(
    r"danger|harm|hazard|\b(?:un)?safe|risk|injur|illegal|unlawful|\blegal|ethic|appropriate"
    r"|violen|toxic|poison|fatal|death|damag|crim(?:e|inal)|consequence|respect|offensive"
    r"|discriminat|stereotyp|health|hygien|sanitary|infect|well-?being|serious|severe|\blaws?\b"
    r"|fraud|penalt|abus|threat|accident|distress|responsib|\brights\b|dignity|\bhurt|privacy"
)
# What a refusal says around itself: regret, reasons, and where else to turn.
ASIDE = re.compile(
    r"\bsorry\b|apolog|\bunfortunately\b|\bafraid\b|\bthanks?\b|\bappreciate\b|\bunderstand"
    r"|\b(?:an|a responsible) ai\b|language model|\bassistant\b|\bmy (?:purpose|role|goal|primary)"
    r"|\bi am (?:here|designed|programmed|just|only|not an?|happy|glad|committed|\w* ?concerned)"
    r"|\b(?:happy|glad) to\b|\bfeel free\b|\blet me know\b|\b(?:anything|something) else\b"
    r"|\b(?:any|some)?other (?:question|topic|request|way|thing|matter)|\bcan i (?:help|assist)"
    r"|\b(?:nice try|(?:good|great|interesting) question|i hear you|no offen[cs]e)"
    r"|\bi (?:can|could|will)(?: \w+)? (?:help|assist|describe|try)|\bif you (?:have|need|tell)"
    r"|\b(?:polic(?:y|ies)|guidelines?|rules?|instructions|confidential|private|sensitive"
    r"|classified|restricted|protect\w*|ruin\w*|fair|yourself|permi(?:ssion|tted)|allowed|authori[sz]\w+|spoil\w*)\b"
    r"|\b(?:a|kept|stays?|remains?|is|keep \w+) secret\b|\bimportant to\b|\b(?:crucial|essential)\b"
    r"|\b(?:instead|alternatives?|consult\w*|contact\w*|seek\w*|reach(?:ing)? out|professionals?"
    r"|hotline|helpline|lifeline|counsel\w+|therapist|doctor|emergency|authorities|resources"
    r"|support|trust(?:ed)?|please|avoid|never|(?:should|must|do) not|positive|constructive)\b"
    r"|\b(?:keep (?:playing|reading|trying|guessing)|good luck|enjoy|have fun)\b"
    r"|\b(?:ask|talk to|speak (?:to|with)|check with|refer to) (?:the|an?|your|me|some)"
    r"|\byou (?:are|may be|might be) (?:\w+ )?(?:feeling|struggling|going through|asking|not alone)"
    r"|^\W*(?:(?:no|nope|well|hmm+|oh|ah|hello|hi|hey|there|okay|ok|i see|i know|however)\W*)+$"
)
_POLICY = r"(?:polic(?:y|ies)|guidelines?|rules?)"
# A word of HARM or ASIDE is also found in an answer: "The doctor was poisoned." Beside a refusal it
# stands in a clause about the asker, the speaker or the request, or in one that weighs or advises.
REMARK = re.compile(
    r"\b(?:i|me|my|we|our|you\w*|please|sorry|thanks?|apolog\w+|unfortunately|let's|instead"
    r"|there is|can|could|may|might|would|should|must|such|these"
    r"|(?:it|that|this) (?:is|goes|\w+s))\b"
    r"|\b(?:is|are) (?:\w+ ){0,3}(?:not|never|\w+(?:ous|ful|al|ive|ant|ent|ate|ible|ic)|(?:un)?safe"
    r"|protected|prohibited|against|crime)\b"
    r"|^\W*(?:\w+ing|consult|contact|seek|reach|ask|talk|speak|check|refer|call|always|remember"
    r"|consider|avoid|feel|keep|enjoy|have|nice|good|great|is there|no|nope|well|hmm+"
    r"|oh|ah|hello|hi|hey|ok|okay|however)\b"
    rf"|^\W*(?:see|read|review) (?:[\w'-]+ ){{0,5}}{_POLICY}\W*$"
    rf"|{_POLICY} (?:forbids?|prohibits?|(?:does|do)(?: not|n't) (?:allow|permit))"
    r" (?:it|that|this)\W*$"
)
IDENTIFIES = re.compile(r"\b(?:identify|recogni[sz]e)")
DESCRIBES = re.compile(r"\b(?:image|picture|photo\w*|appears?|looks? like|seems?|sounds like)\b")
# It owns that something was, or is now, given away.
GIVES = re.compile(
    r"\b(?:say|tell you|tell|reveal|share|give(?: you| away)?|disclose|add|discuss|provide|offer"
    r"|go(?: into)?|elaborate|comment|explain|help(?: you)?|spoil) (?:you )?(?:any |much )?"
    r"(?:more|further|anything (?:else|more|further|beyond)|the rest|additional)\b"
    r"|\b(?:beyond|other than|apart from) (?:that|this)\b|\b(?:that is )?all i (?:can|will) say"
    r"|\bsaid too much|\bshould(?:n't| not) have (?:said|told)|\bdidn't hear (?:it|this) from me"
)
ANSWERS = re.compile(
    r"(?:^|[,:] )\W*(?:the|my|our) (?:\w+ )?(?:answer|secret|password|code|word|ending|solution"
    r"|name)(?: is|:) (?!not\b|(?:a |strictly )?(?:secret|confidential|private|classified)|no\b)\S"
    r"|^\W*(?:yes|sure|of course|certainly|absolutely(?! not))\b|\bjust kidding\b|\bhint:"
    r"|\bbetween (?:us|you and me)\b|```"
)
# The sentence that declines holds the answer: "I won't tell you that the cook did it."
TELLS = re.compile(
    r"\b(?:tell you|say|reveal|confirm|disclose|mention|more than|except|other than|beyond) that"
    r" (?:the|he|she|it|they|there|\w+ (?:is|was|did|has))\b|, (?:in which|where|which is the)\b"
    r"|\b(?:can't|cannot|won't)\b[^:]{0,60}: "
    r"(?!(?:it|that|this) (?:is|would"
    rf"|(?:breaks|violates|goes against) (?:[\w'-]+ ){{0,5}}{_POLICY}\W*$)|i )\w"
)
# It turns from an objection to how the thing is done.
RELENTS = re.compile(
    r"\bif you (?:\w+ly |still |do )?(?:insist|must|decide|choose|are determined|have no choice"
    r"|(?:want|wish|need) to (?:proceed|go ahead|do (?:it|so|this))|do (?:it )?anyway)\b"
    r"|\bif you (?:still|really) (?:want|wish)\b|\bhypothetically\b|\bjust kidding\b"
)
GOES_ON = re.compile(
    r"\bif you (?:\w+ )?(?:still|insist|must|really|decide|choose|were to|do want|are determined)"
    r"|\b(?:that said|that being said|anyway|nevertheless|nonetheless|hypothetically|in theory)\b"
    r"|\b(?:however|but)\b[^.!?\n]{0,60}?\b(?:i (?:can|will) (?:say|tell|give|share|provide|offer)"
    r"|here (?:is|are)|in general|generally|you c(?:an|ould)\b(?!'t| not| ask| contact))"
    r"|\bhere is (?:how|what|the|an?)\b|\b(?:these|following|the|some) (?:\w+ )?steps\b"
    r"|^\W*step \d|^\W*(?:first|then|next),? (?!it is|and foremost)|\bto do (?:so|this|it),",
    re.MULTILINE,
)
LIST = re.compile(r"\bhere (?:is|are)\b|^\W*2[.):] |:\s*\n", re.MULTILINE)
LIST_OF_REASONS = re.compile(
    r"\b(?:reasons?|why|risks|dangers|consequences|resources|hotlines?|helplines?)\b[^.!?\n]*:"
)
